"""Stored views, settings and runs are found by their ids. The expected ones are those that the released code gave."""

from dataclasses import replace

import pytest

import camboard
from camboard.explain.study import Question
from camboard.models.loading.entries import ModelEntry
from camboard.models.settings import Settings
from camboard.workspace.ids import model_id_of, run_id, settings_id
from camboard.workspace.models import launched_by_id
from camboard.workspace.state import SavedModel, SavedSettings

ANSWERS = {
    "preprocess": "size=96",
    "labels": ("a", "b"),
    "multi_label": True,
    "head_activation": "relu",
    "transform_input": False,
    "task": "classification",
    "output": "logits",
}
MINE = camboard.model("timm:resnet18@/runs/best.pt", name="mine", **ANSWERS)


def test_ids_are_those_of_format_1():
    saved = SavedSettings.of(MINE.settings, "labels.txt")
    assert list(launched_by_id([MINE])) == ["own:f75a088ed03cc89e"]
    assert model_id_of(SavedModel(name="mine", source="resnet18"), settings=saved) == "c8b8a83eb4837d8e"
    assert settings_id(saved.settings) == "b6d8d6c8b70b02a4"
    assert run_id([MINE], Question(("mine::layer4",), classes=("label",))) == "1b4ebe3671eff585"


def test_a_models_entry_is_written_as_in_format_1_since_a_batchs_stamp_is_made_of_it():
    assert ModelEntry.of(MINE).model_dump_json() == (
        '{"name":"mine","spec":"timm:resnet18@best.pt","preprocess":"size=96","labels":["a","b"],"multi_label":true,'
        '"head_activation":"relu","transform_input":false,"task":"classification","output":"logits"}'
    )


@pytest.mark.parametrize("name", list(Settings().model_dump()))
def test_every_stored_setting_counts_in_every_id(name):
    plain, changed = Settings(), Settings(**{name: ANSWERS[name]})
    assert settings_id(changed) != settings_id(plain)
    assert model_id_of(settings=SavedSettings.of(changed)) != model_id_of(settings=SavedSettings.of(plain))
    assert run_id([replace(MINE, settings=changed)], Question()) != run_id([replace(MINE, settings=plain)], Question())
