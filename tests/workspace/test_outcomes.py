"""The diagnoses and the evidence that a workspace keeps."""

import camboard
from camboard.report.sections.stability import diagnosis_section
from camboard.report.style import Style
from camboard.workspace import outcomes
from camboard.workspace.state import DiagnosisRequest
from tests.helpers.nets import tiny
from tests.helpers.recipes import jittered


def test_a_kept_diagnosis_and_evidence_read_as_they_were(workspace, photo):
    diagnosis = camboard.diagnose(photo, (tiny()[0], jittered), 4)
    outcomes.keep_diagnosis(workspace, DiagnosisRequest(id="0" * 16, view={}, runs=4), [diagnosis])
    [kept], _ = outcomes.read_diagnosis(workspace, "0" * 16)
    assert (diagnosis_section(kept, Style()), kept.as_json()) == (
        diagnosis_section(diagnosis, Style()),
        diagnosis.as_json(),
    )

    evidence = camboard.assess(photo, tiny(), classes=1)
    outcomes.keep_evidence(workspace, evidence)
    assert (
        outcomes.read_evidence(workspace, camboard.compare(photo, tiny(), classes=1))
        .to_dataframe()
        .equals(evidence.to_dataframe())
    )
    edited = tiny()
    edited[0].head.register_forward_hook(lambda _, __, output: output * 2)
    assert outcomes.read_evidence(workspace, camboard.compare(photo, edited, classes=1)) is None
