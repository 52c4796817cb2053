"""The Evidence page through Streamlit's AppTest."""

import camboard
from tests.helpers.apptest import button, reopened, turn_to, visit, words
from tests.helpers.paths import recipe
from tests.helpers.texts import NASTY


def test_evidence_is_not_measured_again_in_a_new_tab(launch, monkeypatch):
    launch("healthy")
    app = visit("evidence")
    monkeypatch.setattr("camboard.tasks.assess", None)
    assert words(reopened(app, "evidence", monkeypatch)) == words(app)


def test_evidence_goes_into_the_report(launch):
    launch("healthy")
    app = visit("evidence")
    best = camboard.assess("sample:cat-and-coffee", [recipe("healthy")]).ranked[0]
    assert best.sentence in words(app)
    app.text_area[0].set_value(NASTY[2])
    button(app, "Add").click().run()
    button(turn_to(app, "compare"), "Add").click().run()
    first, _ = (part.id for part in app.session_state["session"].workspace.state.parts)
    turn_to(app, "report").button(f"arrow_downward-{first}").click().run()
    preview = app.get("iframe")[0].proto.srcdoc
    assert (
        preview.index("<h2>1. Where the model looks")
        < preview.index("<h2>2. Which maps can be trusted")
        < preview.index(NASTY[2])
    )
    assert "can be trusted" not in app.button(f"remove-{first}").click().run().get("iframe")[0].proto.srcdoc
