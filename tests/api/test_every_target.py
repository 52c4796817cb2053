"""Each kind of target goes through evidence, diagnoses, batches, reports and replays."""

import json

import pandas as pd
import pytest

import camboard
from tests.helpers.nets import Detector, embedder, regressor, segmenter, settled, tiny, to_tensor

EVERY_KIND = {
    "value": (regressor, {}),
    "likeness": (embedder, {"like": "sample:cat"}),
    "segment": (segmenter, {"region": (0, 0, 0.5, 1)}),
    "box": (lambda: settled(Detector()), {}),
    "function": (lambda: tiny()[0], {"target": lambda output: output[3] - output[1]}),
}


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_each_kind_of_target_is_assessed_diagnosed_batched_and_replayed(photo, tmp_path, kind):
    build, options = EVERY_KIND[kind]
    model = build(), to_tensor
    evidence = camboard.assess(photo, [model], methods=["gradcam", "hirescam", "finercam"], **options)
    assert "needs a classifier" in evidence.ranked[0].sentence
    assert "needs a classifier's classes" in " ".join(evidence.untested.values())
    camboard.save(evidence, tmp_path / "evidence")
    stored = json.loads((tmp_path / "evidence/result.json").read_text())["cells"][0]
    assert stored["value"] == evidence.result.cells[0].value
    assert (stored["class"] is None) == (stored["probability"] is None) == (kind not in ("segment", "box"))
    assert camboard.replay(tmp_path / "evidence", [model], target=options.get("target")).matches
    diagnosis = camboard.diagnose(photo, model, runs=2, **options)
    camboard.save(diagnosis, tmp_path / "diagnosis")
    assert diagnosis.stable
    (tmp_path / "images").mkdir()
    for angle in (0, 90, 180):
        photo.rotate(angle).save(tmp_path / f"images/{angle}.png")
    for resumed in (0, 3):
        summary = camboard.run_batch(tmp_path / "images", [model, model], tmp_path / "batch", **options)
        assert summary.resumed == resumed
    row, cell = (
        pd.read_parquet(summary.table).query("image == '0.png'").iloc[-1],
        camboard.compare(photo, [model], **options).cell(),
    )
    assert (row["value"], row["peak"]) == pytest.approx((cell.value, cell.peak), rel=1e-3)
