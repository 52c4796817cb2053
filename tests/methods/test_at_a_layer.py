"""Each method that reads a layer against its paper's formula, as a plain slow loop."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch import nn

import camboard
from camboard.methods import METHODS, extra_passes, formulas
from camboard.methods.method import weighted
from camboard.models.backends.pytorch.backend import TorchBackend
from tests.helpers.nets import (
    MOBILENET,
    RESNET,
    MixesTheBatch,
    Tiny,
    Wrapped,
    assert_close,
    by_hand,
    gradcam_by_hand,
    pretrained,
    settled,
    tiny,
    to_tensor,
)
from tests.helpers.recipes import Untidy

CLASS = 1


def cam(photo, method, layer="inner", model=None, **options):
    return camboard.compare(photo, [(model or tiny()[0], to_tensor)], layer, method, CLASS, **options).cell()


def mix(weights, activation):
    return sum(weight * channel for weight, channel in zip(weights, activation, strict=True))


@pytest.fixture
def x(photo):
    return to_tensor(photo)


@pytest.mark.parametrize("layer", ["inner", "deep"])
def test_gradcam_plus_plus_equals_its_formula(photo, x, layer):
    activation, gradient = (array.astype(float) for array in by_hand(tiny()[0], x, CLASS)[layer])
    weights = [
        sum(g**2 / (2 * g**2 + np.maximum(a, 0).sum() * g**3) * g for g in channel.ravel() if g > 0)
        for a, channel in zip(activation, gradient, strict=True)
    ]
    assert_close(cam(photo, "gradcam++", layer).map, mix(weights, activation))


def test_smooth_gradcam_plus_plus_equals_its_formula(photo, x):
    model, generator = tiny()[0], np.random.default_rng(4)
    noises = [generator.standard_normal(x.shape) * 0.1 * float(x.max() - x.min()) for _ in range(8)]
    samples = np.array([by_hand(model, x + torch.tensor(n).float(), CLASS)["inner"][1] for n in noises], float)
    assert ((samples > 0).any(0) & (samples < 0).any(0)).any()  # or clipping before the average would not show
    activation, weights = by_hand(model, x, CLASS)["inner"][0], []
    for a, cells in zip(activation, samples.transpose(1, 2, 3, 0), strict=True):
        moments = [[np.mean(g**n) for n in (1, 2, 3)] for g in cells.reshape(-1, 8) if g.any()]
        weights.append(sum(d2 / max(2 * d2 + np.maximum(a, 0).sum() * d3, d2) * max(d1, 0) for d1, d2, d3 in moments))
    assert_close(cam(photo, "smoothgradcam++", seed=4).map, mix(weights, activation))


def test_smoothing_without_noise_is_gradcam_plus_plus(photo, monkeypatch):
    monkeypatch.setattr(extra_passes, "SMOOTH_NOISE", 0)
    assert_close(cam(photo, "smoothgradcam++").map, cam(photo, "gradcam++").map)


def test_finercam_subtracts_the_three_nearest_classes(photo, x):
    model = tiny()[0]
    logits = model(x[None])[0].tolist()
    rivals = sorted(set(range(5)) - {CLASS}, key=lambda c: abs(logits[c] - logits[CLASS]))[:3]
    maps = [gradcam_by_hand(model, x, CLASS, "inner") - 0.6 * gradcam_by_hand(model, x, c, "inner") for c in rivals]
    assert_close(cam(photo, "finercam").map, np.mean(maps, 0))


@pytest.mark.parametrize("shape", [(4, 5, 6), (40, 3, 3)])
def test_eigencam_is_the_first_singular_vector_with_a_fixed_sign(shape):
    activation = np.random.default_rng(0).gamma(1, size=shape).astype(np.float32)
    left, values, _ = np.linalg.svd(activation.reshape(shape[0], -1).T, full_matrices=False)
    expected = np.abs(left[:, 0] * values[0]).reshape(shape[1:])
    for signed in (activation, -activation):
        assert_close(weighted(formulas.eigencam(signed, signed), signed).map, expected)


@pytest.mark.parametrize("wrap", [lambda net: Wrapped(lambda z, _: z), Untidy])
@pytest.mark.parametrize("layer", ["inner", "deep"])
def test_scorecam_weights_each_channel_by_the_score_of_its_mask(photo, x, wrap, layer):
    model = wrap(tiny()[0])
    model.net.deep[0].bias.data[:2] = -99  # dead channels
    activation, scores = by_hand(model.net, x, CLASS)[layer][0], []
    for channel in activation:
        mask = cv2.resize(channel, (32, 32))
        mask = (mask - mask.min()) / (np.ptp(mask) or 1)
        scores.append(model.net((x * torch.tensor(mask))[None])[0, CLASS].item())
    weights = np.exp(scores) / np.exp(scores).sum()
    assert_close(cam(photo, "scorecam", f"net.{layer}", model).map, mix(weights, activation))


def test_scorecam_on_probabilities_follows_the_class(photo):
    model = camboard.model(RESNET, preprocess="size=96")
    cells = camboard.compare(
        photo, [model], "layer4", "scorecam", ["Egyptian cat", "espresso"], score="probability"
    ).cells
    cat, coffee = (cell.map[:, 0].sum() / cell.map[:, -1].sum() for cell in cells)  # the cat is on the left
    assert cat > 2 * coffee


def ablated_by_hand(model, layer, x, class_index):
    def score(channel):
        def zero(_, __, out):
            seen.append(out.detach().clone())
            return out * (torch.arange(out.shape[1]) != channel).view(1, -1, 1, 1)

        with model.get_submodule(layer).register_forward_hook(zero):
            return model(x[None])[0, class_index].item()

    seen = []
    whole = score(-1)
    return mix([(whole - score(channel)) / abs(whole) for channel in range(seen[0].shape[1])], seen[0][0].numpy())


class Stashes(Tiny):
    """Keeps a side result in an attribute, which a recorded output cannot stand in for."""

    def __init__(self):
        super().__init__()
        self.stem.register_forward_pre_hook(lambda _, args: setattr(self, "level", args[0].mean((1, 2, 3))))

    def forward(self, x):
        return self.head(self.features(x)) * (2 + self.level[:, None])


@pytest.mark.parametrize(
    ("build", "layer"),
    [
        (Tiny, "inner"),
        (Tiny, "deep"),
        (Tiny, "stem.1"),
        (MixesTheBatch, "inner"),
        (Stashes, "inner"),
        (lambda: Untidy(Tiny()), "net.inner"),
    ],
)
def test_ablationcam_equals_zeroing_each_channel_in_turn(photo, x, build, layer):
    model = settled(build())
    assert_close(cam(photo, "ablationcam", layer, model).map, ablated_by_hand(model, layer, x, CLASS), 1e-3)


def test_ablationcam_keeps_its_sign_under_a_negative_logit(photo):
    model = tiny()[0]
    model.head.bias.data[CLASS] = -20
    cell = cam(photo, "ablationcam", "deep", model)
    assert cell.capture.prediction.logits[CLASS] < 0
    assert np.array_equal(
        np.sign(cell.channel_weights), np.sign(model.head.weight[CLASS].detach().numpy() * cell.activation.sum((1, 2)))
    )


@pytest.mark.parametrize("layer", ["layer4", "layer4.0.conv1", "layer3.0.downsample"])
def test_ablation_runs_only_what_follows_on_a_real_resnet(photo, layer):
    model, rows = pretrained(RESNET), []
    model.layer2[0].conv1.register_forward_pre_hook(lambda _, args: rows.append(len(args[0])))
    cell = camboard.compare(photo, [camboard.model(model, preprocess="size=64")], layer, "ablationcam").cell()
    assert sum(rows) < 20
    assert_close(cell.map, ablated_by_hand(model, layer, torch.tensor(cell.input.tensor), cell.class_index), 1e-3)


def test_without_a_cache_one_whole_pass_serves_ablation_for_every_class(photo, x):
    model, rows = tiny()[0], []
    model.stem[0].register_forward_pre_hook(lambda _, args: rows.append(len(args[0])))
    cam(photo, "ablationcam", "deep", model)  # the survey, and the trial of the shortcut
    rows.clear()
    cells = camboard.compare(photo, [(model, to_tensor)], "deep", "ablationcam", [0, 1], cache=False).cells
    assert rows == [1]
    for cell in cells:
        assert_close(cell.map, ablated_by_hand(model, "deep", x, cell.class_index), 1e-3)


def test_guided_gradcam_is_guided_backpropagation_times_gradcam(photo, x):
    class Guided(torch.autograd.Function):
        @staticmethod
        def forward(context, values):
            context.save_for_backward(values)
            return values.clamp_min(0)

        @staticmethod
        def backward(context, gradient):
            return gradient * (gradient > 0) * (context.saved_tensors[0] > 0)

    model, leaf = tiny()[0], x[None].clone().requires_grad_()
    stem = Guided.apply(model.stem[1](model.stem[0](leaf)))
    score = model.head(Guided.apply(model.deep[0](Guided.apply(model.inner(stem) + stem))).mean((2, 3)))[0, CLASS]
    coarse = cv2.resize(np.maximum(gradcam_by_hand(model, x, CLASS), 0), (32, 32))
    expected = torch.autograd.grad(score, leaf)[0][0].sum(0).numpy() * coarse
    assert_close(cam(photo, "guided-gradcam", "deep").map, expected)


def test_guided_gradcam_says_where_it_does_not_apply(photo):
    plain, guided = camboard.compare(photo, [MOBILENET], "blocks.6", ["gradcam", "guided-gradcam"]).cells
    assert plain.note is None
    assert "uses hardswish" in guided.note
    assert not guided.map.any()


@pytest.mark.parametrize("method", ["scorecam", "ablationcam"])
def test_batches_shrink_when_memory_runs_out(photo, monkeypatch, method):
    expected, run, refused = cam(photo, method, "deep").map, TorchBackend.run, []

    def small(self, batch, *args, **kwargs):
        if len(batch) > 3:
            refused.append(len(batch))
            raise torch.OutOfMemoryError
        return run(self, batch, *args, **kwargs)

    monkeypatch.setattr(TorchBackend, "run", small)
    assert_close(cam(photo, method, "deep").map, expected)
    assert refused


@pytest.mark.parametrize("method", ["scorecam", "ablationcam"])
def test_batches_do_not_grow_with_the_channels(photo, passes, method):
    wide = nn.Sequential(nn.Conv2d(3, 1500, 1, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1500, 2))
    cam(photo, method, "0", settled(wide))
    assert sum(passes) > 1500
    assert max(passes) * 1500 * 16 * 16 * 4 <= 40_000_000


def test_methods_without_gradients_need_no_backward_pass(photo):
    methods = ["eigencam", "scorecam", "ablationcam"]
    quick, plain = (camboard.compare(photo, [tiny()], methods=methods, cache=cache).cells for cache in (False, True))
    for ours, theirs in zip(quick, plain, strict=True):
        assert (ours.gradient, ours.class_index) == (None, theirs.class_index)
        assert_close(ours.map, theirs.map)


tensors = arrays(np.float32, (3, 2, 4), elements=st.integers(-64, 64).map(lambda n: n / 8))
by_gradient = st.sampled_from([m.formula for m in METHODS.values() if m.formula and m.needs_gradient])


def map_of(formula, activation, gradient):
    return weighted(formula(activation, gradient), activation).map


@given(by_gradient, tensors, tensors, st.permutations(range(3)))
def test_formulas_ignore_channel_order_and_follow_a_mirror(formula, activation, gradient, order):
    plain = map_of(formula, activation, gradient)
    assert np.isfinite(plain).all()
    moved = map_of(formula, activation[order][..., ::-1], gradient[order][..., ::-1])
    np.testing.assert_allclose(moved[:, ::-1], plain, rtol=1e-4, atol=1e-3)


@given(by_gradient, tensors)
def test_no_gradient_gives_no_map(formula, activation):
    assert not map_of(formula, activation, np.zeros_like(activation)).any()


@given(st.sampled_from([formulas.gradcam, formulas.xgradcam, formulas.hirescam]), tensors, tensors, tensors)
def test_linear_formulas_are_linear_in_the_score(formula, activation, first, second):
    apart = map_of(formula, activation, first) - map_of(formula, activation, second)
    np.testing.assert_allclose(map_of(formula, activation, first - second), apart, rtol=1e-4, atol=1e-2)


@given(tensors, tensors)
def test_elementwise_clips_each_product(activation, gradient):
    assert np.array_equal(
        map_of(formulas.elementwise, activation, gradient), np.maximum(activation * gradient, 0).sum(0)
    )
