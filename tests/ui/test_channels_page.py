"""The Channels page through Streamlit's AppTest."""

import re

from tests.helpers.apptest import control, pick, pictures, turn_to, visit, words
from tests.helpers.nets import RESNET


def test_the_channels_page_switches_channels_off_without_a_model(passes):
    app = visit("channels", model=RESNET)
    assert "of 512 channels carry 90%" in words(app)
    assert (len(pictures(app)) > 8, len(app.get("plotly_chart"))) == (True, 4)
    passes.clear()
    assert "0 off" in words(pick(app, "channels.tab", "Switch channels off"))
    assert len(app.dataframe[0].value) == 512
    assert re.search(
        r"512 off, same scale\s+no positive evidence left", words(app.main.slider[-1].set_value(512).run())
    )
    assert passes == []


def test_ticks_follow_the_channel(photo):
    app = visit("channels", model=RESNET, **{"channels.tab": "Switch channels off", "channels.strongest": "0"})
    strongest = int(app.dataframe[0].value["Channel"][0])
    [name] = (name for name in app.session_state["session"].shown if name.startswith("channels.off"))
    assert f"Channel {strongest} alone" in words(pick(app, name, str(strongest)))
    control(turn_to(app, "compare"), "classes").set_value(["label:Egyptian cat"]).run()
    assert f"Channel {strongest} alone" in words(turn_to(app, "channels"))
    assert app.dataframe[0].value["Channel"][0] != strongest


def test_a_picked_channel_says_what_it_stands_for_and_is_a_target():
    app = visit("channels", model=RESNET)
    number, share = re.findall(r"channel (\d+)\s+(\S+) of the map", words(app))[1]
    app.get_by_key("open-channel-0-2").click().run()
    assert f"Without channel {number}, this map loses {share} of its heat. On this image" in words(app)
    assert f"the dotted line is channel {number}" in words(app)
    assert f"what makes channel {number} of layer4 fire" in words(
        pick(app, "channels.tab", "What makes the channel fire")
    )
    assert "click Find concepts" in words(pick(app, "channels.tab", "The map by concept"))
