"""Reading what a model's output means, when it is not one classifier's logits."""

import pytest
import timm
import torchvision
from torch import nn

import camboard
from camboard import InputError
from camboard.report.sections.comparison import findings
from tests.helpers.explaining import assert_equals_autograd, explain
from tests.helpers.nets import RESNET, Wrapped, assert_close, regressor, segmenter, settled, tiny, to_tensor


@pytest.mark.parametrize("offset", [58, -30])
def test_a_lone_output_is_a_value_and_keeps_its_sign(photo, offset):
    result = explain(photo, model := regressor(offset))
    assert_equals_autograd(cell := result.cell(), model, lambda out: out[0, 0])
    assert (cell.class_index, cell.probability) == (None, None)
    assert findings(result)[0] == f"Wrapped gives value {cell.value:.4g}."


@pytest.mark.parametrize("sign", [{"classes": 1}, {"labels": ["ill"]}, {"task": "classification"}])
def test_a_sign_of_classes_makes_a_lone_output_a_logit(photo, sign):
    assert explain(photo, regressor(), **sign).cell().class_index == 1


def test_another_models_class_is_no_such_sign(photo):
    result = camboard.compare(photo, [RESNET, (regressor(), to_tensor)], classes="espresso")
    assert result.cell("Wrapped").class_index is None


def test_a_regression_keeps_its_sigmoid_and_shows_each_value(photo):
    model = Wrapped(lambda z, _: z.sigmoid(), classes=2)
    cells = explain(photo, model, task="regression", labels=["x", "y"], layers="net.deep").cells
    for at, cell in enumerate(cells):
        assert_equals_autograd(cell, model, lambda out, at=at: out[0, at])
    assert [cell.label for cell in cells] == ["x", "y"]


def test_a_mean_of_sigmoids_is_not_squashed_again(photo):
    model = Wrapped(lambda z, _: ((z - 4).sigmoid() + (z - 3).sigmoid()) / 2, classes=1)
    cell = explain(photo, model).cell()
    assert (cell.class_index, cell.probability) == (0, pytest.approx(1 - model(to_tensor(photo)[None]).item()))
    assert_equals_autograd(cell, model, lambda out: -out.logit()[0, 0])


def test_a_stretched_sigmoid_is_a_value_however_small(photo):
    assert_equals_autograd(
        explain(photo, model := Wrapped(lambda z, _: 100 * (z - 9).sigmoid(), classes=1)).cell(),
        model,
        lambda out: out[0, 0],
    )


def test_a_doubtful_task_is_named(photo):
    assert "--task regression" in explain(photo, Wrapped(lambda z, _: z + 80)).notices[0]
    assert "--task segmentation" in explain(photo, segmenter(1)).notices[0]
    with pytest.raises(InputError, match="embedding"):
        explain(photo, Wrapped(lambda z, _: nn.functional.normalize(z)))


def test_a_segmenter_may_put_its_classes_last(photo):
    last = segmenter(3, torchvision.ops.Permute([0, 2, 3, 1]), nn.Softmax(-1))
    assert_close(explain(photo, last, layers="3").cell().map, explain(photo, segmenter()).cell().map)


def test_a_confidence_is_no_logit(photo):
    with pytest.raises(InputError, match="only its confidence"):
        explain(photo, Wrapped(lambda z, _: tuple(z.softmax(1).max(1))[::-1]))


def test_of_several_outputs_none_is_picked_in_silence(photo):
    model = Wrapped(lambda z, _: (z, model.coarse(z)))
    model.coarse = settled(nn.Linear(5, 2))
    with pytest.raises(InputError, match=r"0 \(1, 5\) and 1 \(1, 2\).*--output"):
        explain(photo, model)
    assert_equals_autograd(explain(photo, model, output=1, classes=0).cell(), model, lambda out: out[1][0, 0])
    assert "'z' is explained, and not 'f'" in explain(photo, Wrapped(lambda z, f: {"f": f, "z": z})).notices[0]


@pytest.mark.parametrize(
    ("name", "options"), [("resnet10t", {"num_classes": 0}), ("vit_base_patch32_clip_224.openai", {"depth": 1})]
)
def test_timms_headless_models_and_clip_towers_are_embeddings(photo, name, options):
    with pytest.raises(InputError, match="embedding, which has no classes"):
        camboard.compare(photo, [timm.create_model(name, **options)])


@pytest.mark.parametrize(
    ("end", "labels"),
    [(lambda z: (z / 1.5).sigmoid()[:, :3], list("abc")), (lambda z: 0.9 * z[:, :1].sigmoid(), list("ab"))],
)
def test_probabilities_that_were_rescaled_or_cut_are_not_squashed_again(photo, end, labels):
    network, preprocess = tiny()
    network.register_forward_hook(lambda module, given, output: end(4 * output))
    model = camboard.model(network, preprocess=preprocess, labels=labels, multi_label=len(labels) == 3)
    cell = camboard.compare(photo, model, "last", classes=labels[-1]).cell()
    assert cell.probability == pytest.approx(network(preprocess(photo)[None])[0, -1].item(), abs=1e-4)
