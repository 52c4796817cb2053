"""The example notebook and the manual's snippets run as they are written."""

import re
from pathlib import Path

import nbclient
import nbformat
import numpy as np

from camboard.samples import sample
from tests.helpers.nets import assert_close
from tests.helpers.paths import ROOT


def test_the_example_notebook_runs_in_a_kernel(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output["data"] for output in outputs if output["output_type"] == "execute_result"]
    assert [data.get("text/html", "").count("<img") for data in shown[:3]] == [9, 0, 6]
    assert "image/png" in shown[3]
    assert "model.eval()" in shown[4]["text/html"]
    assert any("% |" in output.get("text", "") for output in outputs)  # a progress bar
    assert (tmp_path / "maps.pdf").exists()


def test_the_snippets_for_pytorch_grad_cam_users_agree_with_it_and_are_no_longer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample("cat").image.save("cat.jpg")
    sample("coffee").image.save("cup.jpg")
    start, *snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/from-pytorch-grad-cam.md").read_text(), re.S)
    exec(start, names := {})
    assert len(snippets) == 12
    for theirs, ours in zip(snippets[::2], snippets[1::2], strict=True):
        assert len(ours) <= len(theirs)
        assert len([*filter(None, ours.splitlines())]) <= len([*filter(None, theirs.splitlines())])
        exec(theirs, names)
        expected = names.pop("maps")
        exec(ours, names)
        if "maps" in names:
            for heatmap, reference in zip(names.pop("maps"), expected, strict=True):
                assert_close((heatmap - heatmap.min()) / np.ptp(heatmap), reference, 2e-3)
    assert Path("ours.png").exists()
