"""Activations and gradients of the models that trip other tools up, against values worked out by hand."""

from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import camboard
from camboard import InputError
from tests.helpers.explaining import assert_equals_autograd, explain, one_map
from tests.helpers.nets import (
    Tiny,
    Wrapped,
    assert_close,
    by_hand,
    gradcam_by_hand,
    settled,
    tiny,
    to_tensor,
)
from tests.helpers.recipes import Untidy


@pytest.fixture
def expected(photo):
    return gradcam_by_hand(tiny()[0], to_tensor(photo), 1)


@pytest.mark.parametrize("frozen", [False, True])
def test_in_place_operations_and_frozen_weights_spoil_no_capture(photo, frozen):
    model, wanted = tiny()[0].requires_grad_(not frozen), by_hand(tiny()[0], to_tensor(photo), 1)
    for cell in camboard.compare(photo, [(model, to_tensor)], ["inner", "deep"], classes=1).cells:
        assert_close(cell.activation, wanted[cell.layer][0])
        assert_close(cell.gradient, wanted[cell.layer][1])


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_callers_grad_mode_does_not_matter(photo, expected, context):
    model = tiny()[0]
    with context():
        assert_close(one_map(photo, model, "deep").map, expected)


def test_a_frozen_model_with_its_own_tensor_hook_gives_the_right_map(photo, expected):
    assert_close(one_map(photo, Untidy(tiny()[0]).requires_grad_(False)).map, expected)


def test_a_module_called_twice_gives_a_layer_per_call(photo):
    conv, act = nn.Conv2d(3, 3, 3, 1, 1), nn.ReLU()
    model = settled(nn.Sequential(conv, act, conv, act, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2)))
    cells = camboard.compare(photo, [(model, to_tensor)], "1").cells
    first = act(conv(to_tensor(photo)))
    assert [cell.layer for cell in cells] == ["1#1", "1#2"]
    assert_close(cells[0].activation, first.detach().numpy())
    assert_close(cells[1].activation, act(conv(first)).detach().numpy())
    assert [cell.layer for cell in camboard.compare(photo, [(model, to_tensor)], "3#2").cells] == ["1#2"]


def test_threads_that_share_a_model_get_their_own_maps(photo):
    model = tiny()[0]
    jobs = [(photo.rotate(7 * at), at % 5) for at in range(40)]
    with ThreadPoolExecutor(4) as pool:
        maps = list(pool.map(lambda job: one_map(job[0], model, "deep", job[1]).map, jobs))
    for values, (image, class_index) in zip(maps, jobs, strict=True):
        assert_close(values, gradcam_by_hand(model, to_tensor(image), class_index))


@pytest.mark.parametrize("finish", [lambda z, _: z, lambda z, _: z.sigmoid(), lambda z, _: z.squeeze(1).sigmoid_()])
def test_one_logit_gives_two_opposite_classes(photo, finish):
    model = Wrapped(finish, classes=1)
    negative, positive = camboard.compare(photo, [(model, to_tensor)], "net.deep", classes=[0, 1]).cells
    assert_close(positive.map, gradcam_by_hand(model.net, to_tensor(photo), 0))
    assert np.array_equal(negative.map, -positive.map)
    assert positive.probability == pytest.approx(model.net(to_tensor(photo)[None]).sigmoid().item())
    assert negative.probability == pytest.approx(1 - positive.probability)


Outputs = namedtuple("Outputs", ["features", "logits"])
ENDINGS = {
    "dict": lambda z, f: {"embedding": f, "logits": z},
    "dict with other keys": lambda z, f: {"a": f, "b": z},
    "logits first": lambda z, f: (z, f),
    "logits last": lambda z, f: [f, z],
    "named tuple": lambda z, f: Outputs(f, z),
    "with probabilities": lambda z, f: (z.softmax(1), z),
    "softmax": lambda z, _: nn.functional.softmax(z, 1),
    "log softmax": lambda z, _: nn.LogSoftmax(1)(z),
    "log of softmax": lambda z, _: z.softmax(-1).log(),
    "sigmoid": lambda z, _: torch.sigmoid(z),
    "extra axes": lambda z, _: z[:, :, None, None],
    "squeezed": lambda z, _: z.squeeze(),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_logit_is_found_in_any_output(photo, expected, ending):
    assert_close(one_map(photo, Wrapped(ENDINGS[ending])).map, expected)


def test_two_heads_are_not_guessed_between(photo):
    model = Wrapped(lambda z, f: (z, model.other(f)))
    model.other = nn.Linear(10, 3)
    with pytest.raises(InputError, match="2 outputs"):
        one_map(photo, model)


def test_saturated_softmax_does_not_blank_the_map(photo):
    model = Wrapped(lambda z, _: z.softmax(1), classes=2)
    model.net.head.bias.data = torch.tensor([200.0, 0.0])
    assert_close(one_map(photo, model, classes=0).map, gradcam_by_hand(model.net, to_tensor(photo), 0))
    assert "saturated" in one_map(photo, model, classes=0, score="probability").note


@pytest.mark.parametrize("squash", [partial(torch.softmax, dim=1), torch.sigmoid])
def test_the_probability_as_the_score_gives_its_own_gradient(photo, squash):
    model = Wrapped(lambda z, _: squash(z))
    deep = torch.tensor(by_hand(model.net, to_tensor(photo), 1)["deep"][0], requires_grad=True)
    chance = squash(model.net.head(deep.mean((1, 2))[None]))[0, 1]
    cell = one_map(photo, model, score="probability")
    assert_close(cell.gradient, torch.autograd.grad(chance, deep)[0].numpy())
    assert cell.probability == pytest.approx(chance.item())


def test_multi_label_logits_become_probabilities_by_a_sigmoid(photo):
    model = tiny()[0]
    cell = camboard.compare(photo, [camboard.model((model, to_tensor), multi_label=True)], classes=2).cell()
    assert cell.probability == pytest.approx(model(to_tensor(photo)[None]).sigmoid()[0, 2].item())


def test_probabilities_without_logits_are_said_to_be(photo):
    model = Wrapped(lambda z, _: (z.softmax(1) + (2 * z).softmax(1)) / 2)
    result = camboard.compare(photo, [(model, to_tensor)], classes=1)
    assert result.cell().probability == pytest.approx(model(to_tensor(photo)[None])[0, 1].item())
    assert "log-probability" in result.notices[0]


@pytest.mark.parametrize(("kind", "tolerance"), [(torch.bfloat16, 0.06), (torch.float16, 0.01), (torch.float64, 1e-5)])
def test_other_precisions_give_float32_maps(photo, expected, kind, tolerance):
    cell = one_map(photo, tiny()[0].to(kind), "deep")
    assert cell.map.dtype == np.float32
    assert_close(cell.map, expected, tolerance)


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile])
def test_wrappers_are_seen_through(photo, expected, wrap):
    assert_close(one_map(photo, wrap(tiny()[0]), "deep").map, expected)


def test_a_gray_input_that_is_not_square_gives_the_right_map(photo):
    model = settled(Tiny(channels=1))
    cell = camboard.compare(photo, [camboard.model(model, preprocess="unit,size=24x40")], classes=1).cell()
    gray = torch.tensor(np.asarray(photo.resize((40, 24), 2).convert("L")) / 255).float()[None]
    assert cell.map.shape == (6, 10)
    assert_close(cell.map, gradcam_by_hand(model, gray, 1))


def test_blank_maps_say_why(photo):
    against = tiny()[0]
    against.head.weight.data = -against.head.weight.data.abs()
    cell = one_map(photo, against, "deep")
    assert "No positive evidence" in cell.note
    assert np.isfinite(cell.map).all()
    assert cell.map.min() < 0
    cut = Wrapped(lambda _, features: cut.net.head(features.detach()))
    assert "No gradient reaches" in one_map(photo, cut).note
    broken = tiny()[0]
    broken.inner.weight.data[0, 0, 0, 0] = torch.nan
    cell = one_map(photo, broken, "deep")
    assert "NaN" in cell.note
    assert not cell.map.any()


def test_rounding_error_is_not_drawn_as_a_map(photo):
    layers = [
        nn.Conv2d(3, 4, 3),
        nn.InstanceNorm2d(4),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 2),
    ]
    cell = one_map(photo, settled(nn.Sequential(*layers)), "0")
    assert "averages to zero" in cell.note


def test_a_trunk_under_no_grad_gives_its_true_gradient(photo, expected):
    class Probe(Tiny):
        def forward(self, x):
            with torch.no_grad():
                stem = self.stem(x)
                maps = self.deep((self.inner(stem) + stem).relu())
            return self.head(maps.mean((2, 3)))

    conv, deep = camboard.compare(photo, [(settled(Probe()), to_tensor)], ["deep.0", "deep"], classes=1).cells
    assert conv.note is None
    assert_close(deep.map, expected)


def state_of(model):
    modules = [(m.training, len(m._forward_hooks), "forward" in vars(m)) for m in model.modules()]
    weights = [(w.requires_grad, w.grad) for w in model.parameters()]
    return modules, weights, {name: value.tolist() for name, value in model.state_dict().items()}


def test_the_model_is_explained_as_deployed_and_left_as_found(photo, expected, monkeypatch):
    monkeypatch.setattr(camboard.methods.at_the_input, "RISE_MASKS", 20)
    model = tiny()[0].train()
    model.inner.eval().requires_grad_(False)
    before = state_of(model)
    assert_close(one_map(photo, model, "deep").map, expected)
    camboard.assess(photo, [(model, to_tensor)], methods=list(camboard.methods.METHODS), layers="deep")
    camboard.diagnose(photo, (model, to_tensor), 4)
    assert state_of(model) == before


def test_the_model_is_left_as_found_after_its_own_error(photo):
    model = Wrapped(lambda z, _: 1 / 0).train()
    before = state_of(model)
    with pytest.raises(InputError, match=r"(?s)test_capturing.py.*ZeroDivisionError"):
        one_map(photo, model)
    assert state_of(model) == before


def test_one_pass_serves_all_layers_and_gradient_methods(photo, passes):
    model = tiny()
    camboard.compare(photo, [model], cache=False)
    passes.clear()
    methods = [name for name, method in camboard.methods.METHODS.items() if method.formula]
    assert len(camboard.compare(photo, [model], methods=methods, classes=[0, 1], cache=False).cells) == 32
    assert passes == [1]


def test_tf32_is_off_during_a_pass_and_back_on_afterwards(photo):
    def settings():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    seen = set()
    torch.set_float32_matmul_precision("high")
    try:
        one_map(photo, Wrapped(lambda z, _: seen.add(settings()) or z))
        assert seen == {(False, False)}
        assert settings() == (True, True)
    finally:
        torch.set_float32_matmul_precision("highest")


class Checkpointed(Tiny):
    def features(self, x):
        return checkpoint(super().features, x, use_reentrant=False)


class SteeredByTheGraph(Tiny):
    def features(self, x):
        return super().features(x if self.inner.weight.requires_grad else -x)


@pytest.mark.parametrize("build", [Tiny, Checkpointed, SteeredByTheGraph])
def test_freezing_the_weights_for_speed_never_shows(photo, build):
    model = settled(build())
    model.head.bias.requires_grad = False
    wanted = by_hand(model, to_tensor(photo), 1)
    for layer in ("inner", "deep", "inner"):
        assert_close(one_map(photo, model, layer).gradient, wanted[layer][1])
    assert [name for name, weight in model.named_parameters() if not weight.requires_grad] == ["head.bias"]


def test_the_graph_starts_at_the_first_chosen_layer(photo):
    model, tracked = tiny()[0], []
    model.stem.register_forward_hook(lambda _, __, out: tracked.append(out.requires_grad))
    one_map(photo, model, "deep")
    assert tracked[0] is True
    assert tracked[-1] is False


@pytest.mark.parametrize("kept", [torch.Tensor.detach, torch.Tensor.clone])
def test_what_a_pass_leaves_in_the_model_is_not_taken_for_weights(photo, kept):
    def build(scale=1.0):
        model = tiny()[0]
        model.scale = torch.tensor(scale)
        model.stem.register_forward_hook(lambda module, _, out: setattr(module, "seen", kept(out)))
        return model, to_tensor

    first, second, scaled = (
        camboard.compare(image, [camboard.model(recipe, name="net")]).runs["net"].record.weights
        for image, recipe in ((photo, build), (photo.rotate(90), build), (photo, partial(build, 2.0)))
    )
    assert first == second != scaled


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_that_forward_turns_off_are_kept_on(photo, mode):
    class LinearProbe(Tiny):
        def forward(self, x):
            with mode():
                features = self.features(x)
            return self.head(features.clone())

    for cell in explain(photo, settled(LinearProbe()), classes=1, layers=["inner", "deep"]).cells:
        assert_equals_autograd(cell, tiny()[0], lambda out: out[0, 1])
