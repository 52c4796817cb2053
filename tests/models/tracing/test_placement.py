"""A map lies where the model looked, wherever in its `forward` the model moves the image.

The networks here respond only to light, and the photo is dark but for one spot. So the heat belongs on that spot.
"""

from dataclasses import astuple

import keras
import numpy as np
import pytest
import tensorflow as tf
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision.transforms import ColorJitter

import camboard
from camboard import InputError
from camboard.data.geometry import WHOLE, project
from camboard.models.tracing.origins import Experiment
from camboard.report.formats.stored_maps import Drawing
from tests.helpers.nets import lively
from tests.helpers.recipes import Step

SIDE, SPOT = 96, (0.35, 0.6)  # across and down


def spotted(across=SPOT[0], down=SPOT[1]):
    image = Image.new("RGB", (SIDE, SIDE))
    image.paste("white", [round(share * SIDE) + edge for edge in (-3, 3) for share in (across, down)])
    return image


def to_tensor(image):
    return torch.tensor(np.asarray(image.resize((SIDE, SIDE)), np.float32) / 255).permute(2, 0, 1)


def light_meter(move, depth):
    """Three convolutions with positive weights, and `move` after `depth` of them."""
    torch.manual_seed(0)
    parts = [nn.Conv2d(a, b, 3, stride, 1, bias=False) for a, b, stride in ((3, 3, 1), (3, 8, 2), (8, 8, 1))]
    parts = [nn.Sequential(conv, nn.ReLU()) for conv in parts]
    parts.insert(depth, move if isinstance(move, nn.Module) else Step(move))
    model = nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)).eval()
    for name, weight in model.named_parameters():
        if not name.startswith(f"{depth}."):
            weight.data.abs_()
    return model


def deepest(model, image=None, **options):
    return camboard.compare(image or spotted(), [(model, to_tensor)], "3", classes=1, **options).cell()


def centre_of(values):
    hot = np.nan_to_num(values) * (values > 0.5 * np.nanmax(values))
    return [np.average((np.arange(len(sums)) + 0.5) / len(sums), weights=sums) for sums in (hot.sum(0), hot.sum(1))]


def assert_on_what_it_saw(cell):
    picture, frame = cell.backdrop
    assert cell.frame is None
    spot = centre_of(np.asarray(picture.convert("L"), np.float32))
    assert centre_of(project(cell.map, frame, picture.size)) == pytest.approx(spot, abs=0.03)
    assert spot != pytest.approx(SPOT, abs=0.05)


MOVES = {
    "left half": lambda x: x[..., : x.shape[3] // 2],
    "centre": lambda x: x[..., x.shape[2] // 6 : -(x.shape[2] // 6), x.shape[3] // 6 : -(x.shape[3] // 6)],
    "mirrored": lambda x: x.flip(3),
    "turned": lambda x: x.rot90(1, (2, 3)),
    "transposed": lambda x: x.transpose(2, 3),
    "padded": lambda x: F.pad(x, (0, x.shape[3] // 2, x.shape[2] // 4, 0)),
    "joined to zeros": lambda x: torch.cat([x, torch.zeros_like(x)], 3),
    "cropped, mirrored and pooled": lambda x: F.max_pool2d(x[..., x.shape[2] // 4 :, :].flip(2), 2),
    "zoomed": lambda x: F.interpolate(x[..., x.shape[2] // 3 :, : x.shape[3] // 2], x.shape[2:], mode="bilinear"),
}


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("move", MOVES)
def test_the_heat_is_on_the_spot_after_a_move(move, depth):
    assert centre_of(deepest(light_meter(MOVES[move], depth)).heatmap) == pytest.approx(SPOT, abs=0.02)


@pytest.mark.parametrize("move", ["left half", "turned"])
@pytest.mark.parametrize("change", [lambda model: model.bfloat16(), lambda model: model.requires_grad_(False)])
def test_a_move_is_found_in_half_precision_and_in_a_frozen_model(move, change):
    assert centre_of(deepest(change(light_meter(MOVES[move], 2))).heatmap) == pytest.approx(SPOT, abs=0.03)


def test_a_move_after_the_last_convolution_is_followed():
    assert centre_of(deepest(light_meter(MOVES["mirrored"], 3)).heatmap) == pytest.approx(SPOT, abs=0.02)


def test_a_move_and_its_undoing_leave_the_map_on_the_photo():
    there_and_back = nn.Sequential(Step(lambda x: x.roll(20, 3)), nn.Conv2d(3, 3, 1), Step(lambda x: x.roll(-20, 3)))
    there_and_back[1].weight.data, there_and_back[1].bias.data = torch.ones(3, 3, 1, 1), torch.zeros(3)
    cell = deepest(light_meter(there_and_back, 1))
    assert cell.frame == WHOLE
    assert centre_of(cell.heatmap) == pytest.approx(SPOT, abs=0.02)


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: F.avg_pool2d(x[:, :8], 13, 1, 6),
        lambda x: x + x.mean((2, 3)).view(1, -1, 1, 1),
        lambda x: torch.cat([x[:, :4].roll(1, 2), x[:, 4:].roll(-1, 3)], 1),
        lambda x: F.interpolate(F.adaptive_avg_pool2d(x[:, :8], 4), 48),
        lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
    ],
)
def test_mixing_positions_is_no_move(mix):
    assert deepest(light_meter(mix, 2)).frame == WHOLE


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_after_a_roll_the_map_is_drawn_on_what_the_network_saw(depth):
    assert_on_what_it_saw(deepest(light_meter(lambda x: x.roll(x.shape[3] // 3, 3), depth)))


class SpatialTransformer(nn.Module):
    def __init__(self, zoom):
        super().__init__()
        self.where = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 6))
        self.where[-1].weight.data *= 0.01
        self.where[-1].bias.data = torch.tensor(zoom)

    def forward(self, x):
        return F.grid_sample(x, F.affine_grid(self.where(x).view(-1, 2, 3), x.shape, False), align_corners=False)


def test_a_spatial_transformer_gets_what_it_saw_and_no_verdict_that_needs_a_place():
    model = light_meter(SpatialTransformer([0.5, 0, -0.5, 0, 1, 0]), 0)
    result = camboard.compare(spotted(), [(model, to_tensor)], "3", ["gradcam", "scorecam"], classes=1)
    cell, masked = result.cells
    assert_on_what_it_saw(cell)
    assert any("warps or mixes the image" in notice for notice in result.notices)
    assert "cannot be laid over" in masked.note
    with pytest.raises(InputError, match="cannot be laid over"):
        cell.heatmap  # noqa: B018
    model[-1].weight.data = torch.tensor([[0.0] * 8, [9.0] * 8])  # as no initialiser leaves it
    evidence = camboard.assess(spotted(), [(model, to_tensor)], layers="3", classes=1)
    assert not evidence.ranked
    assert "cannot be laid over" in evidence.untested[cell.title]


def test_a_crop_that_the_model_chooses_is_not_taken_for_fixed():
    def around_the_brightest(x):
        left = min(max(int(x.sum((0, 1, 2)).argmax()) - 30, 0), SIDE - 48)
        return x[..., left : left + 48]

    cells = camboard.compare(
        [spotted(0.4), spotted(0.7)], [(light_meter(around_the_brightest, 1), to_tensor)], "3"
    ).cells
    for cell in cells:
        assert_on_what_it_saw(cell)


def test_a_transformer_behind_a_crop_and_a_flip_keeps_its_layers():
    torch.manual_seed(0)
    vit = timm.create_model("vit_tiny_patch16_224", img_size=(96, 48), patch_size=8, depth=2, num_classes=3)
    model = nn.Sequential(nn.Conv2d(3, 3, 1), Step(lambda x: x[..., :48].flip(2)), vit).eval()
    dark, lit = (camboard.compare(image, [(model, to_tensor)]).cell() for image in (spotted(2, 2), spotted()))
    assert lit.layer == "2.blocks.1.norm1"
    change = project(np.square(lit.activation - dark.activation).sum(0), lit.frame, (SIDE, SIDE))
    assert centre_of(change) == pytest.approx(SPOT, abs=0.05)


@pytest.mark.parametrize(
    "move",
    [
        lambda: keras.layers.Cropping2D(((12, 0), (0, 20))),
        lambda: keras.layers.Lambda(lambda x: x[:, :, ::-1]),
        lambda: keras.layers.Permute((2, 1, 3)),
        lambda: keras.layers.ZeroPadding2D(((0, 16), (10, 0))),
    ],
)
def test_a_move_inside_a_keras_model_is_followed(move):
    def conv(stride, **options):
        positive = keras.initializers.RandomUniform(0, 1, seed=0)
        return keras.layers.Conv2D(4, 3, stride, "same", activation="relu", kernel_initializer=positive, **options)

    head = keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), conv(2), move(), conv(1, name="deep"), *head])
    cell = camboard.compare(spotted(), [camboard.model(model, preprocess="unit")], "deep").cell()
    assert centre_of(cell.heatmap) == pytest.approx(SPOT, abs=0.02)


def test_a_plain_cnn_needs_no_experiment(photo, monkeypatch):
    monkeypatch.delattr(Experiment, "origins")
    assert camboard.compare(photo, [lively(timm.create_model("resnet10t"))]).cell().frame == WHOLE


def test_sampling_in_a_residual_branch_leaves_the_later_layers_on_the_photo():
    class Deformable(nn.Module):
        def __init__(self):
            super().__init__()
            self.sample, self.project = SpatialTransformer([1.0, 0, 0, 0, 1, 0]), nn.Conv2d(3, 3, 1)

        def forward(self, x):
            return x + 0.1 * self.project(self.sample(x))

    assert deepest(light_meter(Deformable(), 1)).frame == WHOLE


def test_branches_that_lie_differently_are_not_drawn_as_one():
    class TwoViews(nn.Module):
        def __init__(self):
            super().__init__()
            self.plain, self.mirrored = nn.Conv2d(3, 4, 1), nn.Conv2d(3, 4, 1)

        def forward(self, x):
            return torch.cat([self.plain(x[:, :3]), self.mirrored(x[:, :3].flip(3))], 1)

    with pytest.raises(InputError, match="not laid out over the image"):
        deepest(light_meter(TwoViews(), 2))


ARITHMETIC = {
    "scaled by its maximum": lambda x: x / x.max(),
    "stretched": lambda x: (x - x.amin((2, 3), True)) / (x.amax((2, 3), True) - x.amin((2, 3), True)),
    "rounded": lambda x: (x * 255).round() / 255,
    "through bytes": lambda x: (x * 255).byte().float() / 255,
    "root": torch.sqrt,
    "clamped": lambda x: (4 * x).clamp(0, 1),
}


@pytest.mark.parametrize("move", ["mirrored", "left half"])
@pytest.mark.parametrize("arithmetic", ARITHMETIC)
def test_arithmetic_on_the_pixels_hides_no_move_and_makes_none(arithmetic, move):
    for moved in (MOVES[move], lambda x: x):
        cell = deepest(light_meter(lambda x, moved=moved: moved(ARITHMETIC[arithmetic](x)), 0))
        assert centre_of(cell.heatmap) == pytest.approx(SPOT, abs=0.02)


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize(
    "mix",
    [
        lambda x: torch.fft.fft2(x).abs(),
        lambda x: x @ x.mT,
        lambda x: x + x.flip(3),
    ],
)
def test_what_cannot_be_shown_to_stay_in_place_is_not_drawn_on_the_photo(mix, depth):
    assert deepest(light_meter(mix, depth)).frame is None


def test_rows_and_columns_that_are_joined_into_one_strip_are_no_layer():
    class CoordinateAttention(nn.Module):
        def __init__(self):
            super().__init__()
            self.strip = nn.Conv2d(8, 8, 1)

        def forward(self, x):
            down, across = self.strip(torch.cat([x.mean(3, True), x.mean(2, True).mT], 2)).sigmoid().chunk(2, 2)
            return x * down * across.mT

    result = camboard.compare(spotted(), [(light_meter(CoordinateAttention(), 2), to_tensor)], classes=1)
    assert "2.strip" not in [layer.name for layer in result.model_runs[0].structure.layers]
    assert centre_of(result.cell().heatmap) == pytest.approx(SPOT, abs=0.02)


@pytest.mark.parametrize(("size", "padding", "count"), [(5, 0, 6), (1, 16, 1)])
def test_convolutions_that_shrink_or_widen_a_map_leave_the_heat_on_the_spot(size, padding, count):
    convolutions = nn.Sequential(*(nn.Conv2d(3, 3, size, padding=padding, bias=False) for _ in range(count)))
    for weight in convolutions.parameters():
        weight.data.fill_(0.1)
    result = camboard.compare(spotted(0.25, 0.7), [(light_meter(convolutions, 1), to_tensor)], "3", classes=1)
    assert centre_of(result.cell().heatmap) == pytest.approx((0.25, 0.7), abs=0.02)
    assert np.isfinite(project(result.cell().map, result.cell().frame, (SIDE, SIDE))).all()
    assert Drawing.model_validate_json(Drawing.of(result.cell()).model_dump_json()).covers == result.cell().frame


@pytest.mark.parametrize(("depth", "level"), [(0, 0.5), (0, 0.95), (2, 0.5)])
def test_a_threshold_hides_no_move_and_makes_none(depth, level):
    def binary(x):
        return (x > level * x.amax((2, 3), True).detach().clamp(max=1)).float()

    assert deepest(light_meter(binary, depth)).frame == WHOLE
    assert_on_what_it_saw(deepest(light_meter(lambda x: binary(x).flip(3), depth)))


@pytest.mark.parametrize(
    ("name", "size"), [("mobilevitv2_050", 256), ("efficientvit_b0", 224), ("efficientformerv2_s0", 224)]
)
def test_attention_among_convolutions_leaves_the_stages_on_the_photo(photo, name, size):
    torch.manual_seed(0)
    model = lively(timm.create_model(name), size)
    structure = camboard.compare(photo, [camboard.model(model, preprocess=f"size={size}")]).model_runs[0].structure
    found = [
        (structure[stage].shape[1], structure[stage].window, structure[stage].seen_at) for stage in structure.stages
    ]
    assert found == [(size // stride, WHOLE, None) for stride in (4, 8, 16, 32)]
    assert all(layer.shape[1] == layer.shape[2] != 49 for layer in structure.layers if not layer.seen_at)


def test_a_padding_or_a_crop_among_sparse_features_is_no_warp():
    padded = nn.Sequential(nn.Threshold(0.3, 0), nn.ZeroPad2d(1), nn.Conv2d(3, 3, 3, bias=False))
    padded[2].weight.data.fill_(0.1)
    assert deepest(light_meter(padded, 1)).frame == WHOLE
    cropped = nn.Sequential(nn.Threshold(0.3, 0), nn.MaxPool2d(2), Step(MOVES["left half"]))
    assert astuple(deepest(light_meter(cropped, 1)).frame) == pytest.approx((0, 0, 0.5, 1), abs=0.02)


@pytest.mark.filterwarnings("ignore")
def test_a_model_that_trains_for_quantisation_keeps_its_layers():
    model = light_meter(nn.MaxPool2d(2), 2).train()
    model.qconfig = torch.ao.quantization.get_default_qat_qconfig()
    torch.ao.quantization.prepare_qat(model, inplace=True)(to_tensor(spotted())[None])
    assert deepest(model.apply(torch.ao.quantization.disable_observer).eval()).frame == WHOLE


def test_the_outline_of_an_unpadded_segmenter_lies_on_its_object():
    model = nn.Sequential(*(nn.Conv2d(3, 3, 7, bias=False) for _ in range(4)), nn.Conv2d(3, 2, 1))
    for convolution in model[:4]:
        nn.init.dirac_(convolution.weight)
    model[4].weight.data, model[4].bias.data = (
        torch.tensor([0.0, 1]).view(2, 1, 1, 1).repeat(1, 3, 1, 1),
        torch.tensor([1.0, 0]),
    )
    for region in (None, (0.15, 0.6, 0.3, 0.85)):
        cell = camboard.compare(spotted(0.22, 0.75), [(model, to_tensor)], classes=1, region=region).cell()
        outlined = project(cell.marks.area.astype(np.float32), cell.marks.frame, (SIDE, SIDE))
        assert cell.target.mask.sum() == 36
        assert centre_of(outlined) == pytest.approx((0.22, 0.75), abs=0.01)


def test_a_cropped_skip_connection_lies_as_the_unpadded_branch_does():
    class CroppedSkip(nn.Module):
        def __init__(self):
            super().__init__()
            self.branch = nn.Sequential(*(nn.Conv2d(3, 3, 7, bias=False) for _ in range(3)))
            for convolution in self.branch:
                nn.init.dirac_(convolution.weight)

        def forward(self, x):
            return self.branch(x) + x[..., 9:-9, 9:-9]

    cell = deepest(light_meter(CroppedSkip(), 1), spotted(0.2, 0.75))
    assert centre_of(cell.heatmap) == pytest.approx((0.2, 0.75), abs=0.015)
    assert astuple(cell.frame)[:4] == astuple(WHOLE)


def test_a_crop_after_a_high_threshold_is_not_taken_for_the_whole_photo():
    cell = deepest(light_meter(lambda x: (x > 0.9).float()[..., :60, 20:], 0))
    assert cell.frame is None or centre_of(cell.heatmap) == pytest.approx(SPOT, abs=0.02)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("side", [8, 24])
def test_a_padding_that_its_convolution_uses_up_is_no_warp(mode, side):
    padded = Step(lambda x: F.pad(x, (2, 2, 2, 2), mode))
    same = nn.Sequential(nn.AdaptiveAvgPool2d(side), nn.Conv2d(3, 3, 1), padded, nn.Conv2d(3, 3, 5))
    assert deepest(light_meter(same, 1)).frame == WHOLE


def test_a_flip_behind_a_blur_and_a_threshold_is_not_missed():
    def blurred(x):
        return F.relu(F.avg_pool2d(x, 3, 1, 1) - 0.8).flip(3)

    cell = deepest(light_meter(blurred, 1))
    assert cell.frame is None or centre_of(cell.heatmap) == pytest.approx(SPOT, abs=0.02)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_a_padding_of_a_tiny_map_is_no_warp(mode):
    padded = Step(lambda x: F.pad(x, (1, 1, 1, 1), mode))
    same = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Conv2d(3, 3, 1), padded, nn.Conv2d(3, 3, 3))
    assert deepest(light_meter(same, 1)).frame == WHOLE


def test_poolings_without_padding_leave_the_heat_on_the_spot():
    poolings = nn.Sequential(*(nn.AvgPool2d(5, 1) for _ in range(6)))
    cell = deepest(light_meter(poolings, 1), spotted(0.27, 0.7))
    assert centre_of(cell.heatmap) == pytest.approx((0.27, 0.7), abs=0.02)


def faces_right(x):
    return x[..., : SIDE // 2].mean() < x[..., SIDE // 2 :].mean()


def assert_on_the_spot(cell, spot):
    """On the photo, or else on what the network saw."""
    picture, frame = cell.backdrop
    wanted = spot if cell.frame else centre_of(np.asarray(picture.convert("L"), np.float32))
    assert centre_of(project(cell.map, frame, picture.size)) == pytest.approx(wanted, abs=0.04)


def trimmed(x):
    rows, columns = (torch.nonzero((x[0, 0] > 0.01).any(axis))[:, 0] for axis in (1, 0))
    return F.interpolate(x[..., rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], SIDE)


@pytest.mark.parametrize(
    "mirror",
    [
        lambda x: x.flip(3) if faces_right(x) else x,
        lambda x: x.flip(3) if faces_right(x.detach().numpy()) else x,
        lambda x: torch.where(faces_right(x), x.flip(3), x),
    ],
)
def test_a_flip_that_the_first_image_does_not_get_is_found_for_the_next(mirror):
    result = camboard.compare([spotted(0.2), spotted(0.8)], [(light_meter(mirror, 0), to_tensor)], "3", classes=1)
    assert_on_the_spot(result.cells[0], (0.2, SPOT[1]))
    assert_on_the_spot(result.cells[1], (0.8, SPOT[1]))


def test_a_black_border_that_the_model_trims_gets_no_heat():
    photo = spotted(0.7)
    photo.paste(photo.crop((48, 0, SIDE, SIDE)).point(lambda value: max(value, 20)), (48, 0))
    assert_on_the_spot(deepest(light_meter(trimmed, 0), photo), (0.7, SPOT[1]))


class TakesASide(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = light_meter(nn.Identity(), 0)

    def forward(self, x, is_right):
        return self.net(x.flip(3) if is_right else x)


def test_a_flip_that_a_second_input_asks_for_is_followed():
    def prepared(image):
        return to_tensor(image), faces_right(to_tensor(image)).long()

    result = camboard.compare([spotted(0.2), spotted(0.8)], [(TakesASide(), prepared)], "net.3", classes=1)
    assert_on_the_spot(result.cells[1], (0.8, SPOT[1]))


@pytest.mark.parametrize("move", [lambda x: x[..., 24:72, 24:72], lambda x: x.flip(3)])
def test_the_outline_of_a_segmenter_that_moves_its_input_lies_on_its_object(move):
    head = nn.Conv2d(3, 2, 1)
    head.weight.data[0], head.weight.data[1], head.bias.data = 0, 1, torch.tensor([1.0, 0])
    model = nn.Sequential(Step(move), head, Step(lambda x: F.interpolate(x, SIDE)))
    marks = camboard.compare(spotted(), [(model, to_tensor)], classes=1).cell().marks
    outlined = project(marks.area.astype(np.float32), marks.frame, (SIDE, SIDE))
    assert centre_of(outlined) == pytest.approx(SPOT, abs=0.01)


def test_a_flip_at_random_is_refused():
    with pytest.raises(InputError, match="no known place"):
        deepest(light_meter(lambda x: x.flip(3) if torch.rand(1) < 0.5 else x, 0))
    layers = [keras.layers.Lambda(tf.image.random_flip_left_right), keras.layers.Conv2D(4, 3, activation="relu")]
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers, keras.layers.Flatten(), keras.layers.Dense(2)])
    with pytest.raises(InputError, match="no known place"):
        camboard.compare(spotted(), camboard.model(model, preprocess="unit"))


def test_a_flip_from_a_generator_of_its_own_is_refused():
    generator = np.random.default_rng(2)
    with pytest.raises(InputError, match="no known place"):
        deepest(light_meter(lambda x: x.flip(3) if generator.random() < 0.5 else x, 0))


@pytest.mark.parametrize(
    "before", [lambda x: x[:, [2, 1, 0]], lambda x: x[..., 8:88, 8:88], ColorJitter(0.2, 0.2), F.dropout]
)
def test_randomness_that_moves_nothing_is_not_refused(before):
    model = nn.Sequential(light_meter(before, 0), Step(lambda x: x + F.dropout(x, 0.1)))
    assert_on_the_spot(camboard.compare(spotted(), [(model, to_tensor)], "0.3", classes=1).cell(), SPOT)


def test_a_keras_layer_that_is_kept_in_training_mode_is_named():
    x = inputs = keras.Input((16, 16, 3))
    x = keras.layers.Conv2D(4, 3)(keras.layers.RandomFlip(name="flips")(x, training=True))
    model = keras.Model(inputs, keras.layers.Dense(2)(keras.layers.GlobalAveragePooling2D()(x)))
    notices = camboard.compare(spotted(), camboard.model(model, preprocess="unit")).notices
    assert "calls flips with training=True" in " ".join(notices)


def outline_of(model):
    marks = camboard.compare(spotted(), [model], classes=1).cell().marks
    return centre_of(np.nan_to_num(project(marks.area.astype(np.float32), marks.frame, (SIDE, SIDE))))


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x[..., 12:-12, 12:-12],
        lambda x: F.interpolate(x[..., 8:80, 16:], SIDE),
        lambda x: x.flip(3),
        lambda x: F.pad(x, (30, 0, 10, 0)),
        None,  # It runs tile by tile.
    ],
)
def test_the_outline_of_a_segmenter_that_moves_its_output_lies_on_its_object(move):
    head = nn.Conv2d(3, 2, 1)
    head.weight.data[0], head.weight.data[1], head.bias.data = 0, 1, torch.tensor([1.0, 0])

    class Trimmed(nn.Sequential):
        def forward(self, x):
            return move(self[0](x)) if move else torch.cat([self[0](tile) for tile in x.chunk(2, 3)], 3)

    assert outline_of((Trimmed(head), to_tensor)) == pytest.approx(SPOT, abs=0.012)


def test_the_outline_of_a_keras_segmenter_that_trims_its_output_lies_on_its_object():
    head = keras.layers.Conv2D(1, 1, activation="sigmoid")
    model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), head, keras.layers.Cropping2D(12)])
    head.set_weights([np.ones((1, 1, 3, 1)), np.array([-1.0])])
    assert outline_of(camboard.model(model, preprocess="unit")) == pytest.approx(SPOT, abs=0.012)


def test_every_tile_of_many_has_its_map():
    class Tiled(nn.Sequential):
        def forward(self, x):
            return torch.stack([self[0](tile) for tile in x.chunk(6, 3)]).mean(0)

    result = camboard.compare(spotted(0.08), [(Tiled(light_meter(nn.Identity(), 0)), to_tensor)], classes=1)
    assert len(result.cells) == 6
    assert_on_the_spot(result.cells[0], (0.08, SPOT[1]))


def halving_five_times(pool):
    convolutions = [nn.Conv2d(channels, 4, 1, bias=False) for channels in (3, 4, 4, 4, 4, 4)]
    steps = [step for conv in convolutions[1:] for step in (pool(), conv)]
    model = nn.Sequential(convolutions[0], *steps, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).eval()
    for weight in model.parameters():
        weight.data.abs_()
    return model, lambda image: torch.tensor(np.asarray(image, np.float32)).permute(2, 0, 1)


def halving_five_times_in_keras(padding="valid"):
    ones = {"kernel_initializer": "ones"}
    steps = [
        step
        for _ in range(5)
        for step in (keras.layers.MaxPooling2D(padding=padding), keras.layers.Conv2D(4, 1, **ones))
    ]
    head = keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, **ones)
    model = keras.Sequential([keras.Input((150, 150, 3)), keras.layers.Conv2D(4, 1, **ones), *steps, *head])
    return model, lambda image: np.asarray(image, np.float32)


@pytest.mark.parametrize(
    "build",
    [
        lambda: halving_five_times(lambda: nn.MaxPool2d(2)),
        lambda: halving_five_times(lambda: Step(lambda x: F.avg_pool2d(x, 2).relu_())),
        lambda: halving_five_times(lambda: nn.MaxPool2d(2, ceil_mode=True)),
        lambda: halving_five_times(lambda: nn.Conv2d(4, 4, 2, 2, bias=False)),
        halving_five_times_in_keras,
        lambda: halving_five_times_in_keras("same"),
    ],
)
def test_rows_that_poolings_drop_or_add_do_not_shift_the_heat(build):
    """Of 150 pixels, four or five positions read 32 each. The third is centred on 80, and not on 94 or 75."""
    image = Image.new("RGB", (150, 150))
    image.paste("white", (76, 76, 84, 84))
    heat = camboard.compare(image, [build()], "last", classes=0).cell().heatmap
    assert np.argwhere(heat > 0.5).mean(0) + 0.5 == pytest.approx((80, 80), abs=1.5)


def test_a_flip_that_needs_a_margin_is_not_overruled_by_a_noisy_probe():
    def bright_side_left(x):
        return x.flip(3) if x[..., :48].mean() < x[..., 48:].mean() - 0.1 else x

    image = Image.new("RGB", (SIDE, SIDE))
    image.paste("gray", (48, 0, SIDE, 40))
    cell = camboard.compare(image, [(light_meter(bright_side_left, 0), to_tensor)], "last", classes=0).cell()
    assert cell.seen or cell.heatmap[:, 48:].sum() > 10 * cell.heatmap[:, :48].sum()


@pytest.mark.parametrize(
    ("before", "stem", "channels"),
    [
        (lambda x: x[:, :1] - x.mean(1, keepdim=True), 1, 3),
        (lambda x: torch.cat([x, torch.ones_like(x[:, :2])], 1), 5, 3),
        (lambda x: x.repeat(1, 3, 1, 1), 3, 1),
        (lambda x: x, 1, 1),
    ],
)
def test_the_inputs_channels_are_those_that_the_forward_takes(before, stem, channels):
    model = nn.Sequential(Step(before), nn.Conv2d(stem, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
    assert (
        len(camboard.compare(spotted(), camboard.model(model, preprocess="unit,size=32")).cell().input.tensor)
        == channels
    )


def test_a_gate_that_is_declared_before_the_stem_does_not_set_the_inputs_channels():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.stem, self.head = nn.Conv2d(4, 1, 1), nn.Conv2d(3, 4, 3), nn.Linear(4, 2)

        def forward(self, x):
            maps = self.stem(x)
            return self.head((maps * self.gate(maps).sigmoid()).mean((2, 3)))

    result = camboard.compare(spotted(), camboard.model(Gated(), preprocess="unit,size=32"), "stem")
    assert result.cell().input.tensor.shape == (3, 32, 32)


def test_a_grid_that_comes_from_the_image_without_a_gradient_gives_no_fixed_place():
    class Follows(nn.Module):
        """The brighter the image, the closer it zooms in on the left."""

        def forward(self, x):
            zoom = 1 - x.detach().mean().clamp(0, 0.5)
            theta = torch.eye(2, 3)[None].clone()
            theta[0, 0, 0], theta[0, 0, 2] = zoom, zoom - 1
            return F.grid_sample(x, F.affine_grid(theta, x.shape, False), align_corners=False)

    assert deepest(light_meter(Follows(), 0)).seen is not None
