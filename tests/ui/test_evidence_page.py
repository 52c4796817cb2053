"""The Evidence page through Streamlit's AppTest."""

from tests.helpers.apptest import reopened, visit, words


def test_evidence_is_not_measured_again_in_a_new_tab(launch, monkeypatch):
    launch("healthy")
    app = visit("evidence")
    monkeypatch.setattr("camboard.tasks.assess", None)
    assert words(reopened(app, "evidence", monkeypatch)) == words(app)
