"""Where a model is not understood, camboard claims no more than it knows, and names the real cause."""

import re

import pytest
import torch
import transformers
from torch import nn

import camboard
from camboard import InputError
from camboard.report.sections.comparison import comparison_section
from camboard.report.sections.predictions import prediction_table, top_classes
from camboard.report.style import Style
from tests.helpers.nets import Tiny, settled, tiny, to_tensor


def test_three_unnamed_outputs_get_no_probability_until_the_task_is_said(photo):
    model, preprocess = tiny(classes=3)
    model.head.bias.data = torch.tensor([1.0, 170.0, 60.0])
    value = model(preprocess(photo)[None])[0, 1].item()
    result = camboard.compare(photo, [(model, preprocess)])
    section = comparison_section(result, Style())
    assert f"class 1 ({value:.4g})" in section.summary
    assert not re.search(r"\d%", section.model_dump_json(exclude={"blocks": {0}}))
    assert result.cell().reading == f"output {value:.4g}"
    assert prediction_table(result).rows[0][3:5] == [None, pytest.approx(value)]
    assert "Nothing says what the 3 outputs" in result.notices[0]

    def reading(**told):
        return camboard.compare(photo, [camboard.model((model, preprocess), **told)]).cell().reading

    assert (reading(task="classification"), reading(labels=["a", "b", "c"])) == (">99.9%", f"output {value:.4g}")
    model.head.bias.data = torch.tensor([0.0, 20.0, 6.0])
    assert reading(labels=["protein", "fat", "sugar"]) == f"output {value - 150:.4g}"
    model.head.bias.data[0] = -9
    assert reading(labels=["a", "b", "c"]) == ">99.9%"
    [notice] = camboard.compare(photo, [camboard.model((model, preprocess), labels=["a", "b", "c"])]).notices
    assert "taken for classes. If its outputs are values" in notice
    assert reading(labels=["yaw_deg", "leftEyeX", "other"]) == f"output {value - 150:.4g}"


def test_one_output_is_a_value_or_a_class_by_its_label(photo):
    model, preprocess = tiny(classes=1)
    for bias, label, reading in (
        (14, "age", "{:.4g}"),
        (14, "brix", "output {:.4g}"),
        (350, "calories", "output {:.4g}"),
    ):
        model.head.bias.data[:] = bias
        result = camboard.compare(photo, [camboard.model((model, preprocess), labels=[label])])
        assert (result.cell().label, result.cell().reading) == (
            label,
            reading.format(value := model(preprocess(photo)[None]).item()),
        )
    assert result.model_runs[0].top(1) == [("calories", pytest.approx(value))]


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_head_is_named_as_the_cause_of_a_blank_map(photo):
    model = torch.ao.quantization.quantize_dynamic(settled(Tiny()), {nn.Linear})
    blank, by_hiding = camboard.compare(photo, [(model, to_tensor)], "last", ["gradcam", "scorecam"]).cells
    assert "quantised" in blank.note
    assert by_hiding.map.any()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["Qwen2VLImageProcessor", "Siglip2ImageProcessor", "LlavaNextImageProcessor"])
def test_a_processor_that_cuts_the_photo_up_is_not_called_three_dimensional(photo, name):
    with pytest.raises(InputError, match="cuts a photo into"):
        camboard.compare(photo, [(nn.Conv3d(3, 4, 2), getattr(transformers, name)())])


@pytest.mark.parametrize(
    ("module", "name", "advice"),
    [("fastai.learner", "Learner", "learn.model"), ("tf_keras.src.engine.functional", "Functional", "Keras 2")],
)
def test_another_librarys_model_is_not_taken_for_a_recipe(photo, module, name, advice):
    other = type(name, (), {"__module__": module, "__call__": lambda self, inputs: inputs})()
    for source in (other, (other, to_tensor), lambda: other):
        with pytest.raises(InputError, match=advice):
            camboard.compare(photo, [source])


def test_a_crop_that_a_models_own_preprocess_leaves_out_is_pointed_out(photo):
    for crop in (False, True):
        assert ("is not applied" in " ".join(camboard.compare(photo, [tiny()], crop=crop).notices)) == crop


def test_a_long_output_is_counted_whole(photo):
    result = camboard.compare(photo, [camboard.model(tiny(classes=10), task="regression")], "last")
    assert " and 6 more" in comparison_section(result, Style()).summary
    assert top_classes(result).rows[-1][1] == "and 5 more"


def test_labelled_outputs_of_a_tanh_get_no_probability(photo):
    model, preprocess = tiny(classes=2)
    named = camboard.model((nn.Sequential(model, nn.Tanh()), preprocess), labels=["steer", "brake"])
    assert camboard.compare(photo, [named], "last").cell().reading.startswith("output ")


def test_sigmoids_with_the_names_of_quantities_get_no_probability(photo):
    def result(labels):
        model, preprocess = tiny(classes=len(labels))
        return camboard.compare(
            photo, [camboard.model((nn.Sequential(model, nn.Sigmoid()), preprocess), labels=labels)]
        )

    assert result(["cx", "cy", "bw", "bh"]).cell().reading.startswith("output 0.")
    model, preprocess = tiny(classes=1)
    assert result(["age"]).cell().reading == f"{model(preprocess(photo)[None]).sigmoid().item():.4g}"
    assert "If its outputs are values" in result(["sand", "silt", "clay"]).notices[0]
