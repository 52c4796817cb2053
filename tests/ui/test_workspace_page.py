"""The Workspace page through Streamlit's AppTest."""

from tests.helpers.apptest import cells, control, turn_to, visit, words
from tests.helpers.image_files import encoded


def test_the_workspace_page_shows_the_size_and_renames_and_deletes(launch, photo):
    launch("healthy")
    app = visit("compare")
    control(app, "upload").set_value(("mine.png", encoded(photo.rotate(5), "PNG"), "image/png")).run()
    workspace = app.session_state["session"].workspace
    [image] = workspace.state.images
    assert f"take {workspace.size() / 1000:.0f} kB" in words(turn_to(app, "workspace"))
    control(app, f"name-{image}").set_value("renamed").run()
    assert cells(turn_to(app, "compare"))[0].image == "renamed"
    turn_to(app, "workspace").button(f"confirm-{image}").click().run()
    assert workspace.state.images == {}
    assert workspace.size() < 2000
