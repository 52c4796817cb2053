"""A drawn map must land on the part of the photo that it speaks of, in the colours of its view."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from torch import nn
from torchvision import transforms

import camboard
from camboard.data.geometry import WHOLE
from camboard.report.render.heatmap import draw, palette
from camboard.report.sections.tiles import cell_tile
from camboard.report.style import Style
from camboard.similarity import agreement
from tests.helpers.nets import tiny, to_tensor

DOT = (20, 52)  # x, y


def dot_finder():
    """Its one feature map is the brightness."""
    model = nn.Sequential(nn.Conv2d(3, 1, 2, 2, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, 1))
    for weight in model.parameters():
        nn.init.ones_(weight)
    return model


def steps(*chain):
    return dot_finder(), transforms.Compose([*chain, transforms.ToTensor()])


def standardised(image):
    x = transforms.ToTensor()(image.resize((64, 64)))
    return (x - x.mean()) / (x.std() + 1e-6)


@pytest.mark.parametrize(
    ("model", "crop"),
    [
        (camboard.model(dot_finder(), preprocess="unit,size=64"), False),
        (camboard.model(dot_finder(), preprocess="unit,size=64"), True),
        (steps(transforms.Resize((64, 64))), False),
        (steps(transforms.Resize(72), transforms.CenterCrop(64)), False),
        (steps(lambda image: ImageOps.pad(image, (96, 96))), False),
        (steps(lambda image: image.crop((4, 30, 60, 90))), False),
        ((dot_finder(), standardised), False),
    ],
)
def test_an_off_centre_dot_gets_the_peak(model, crop):
    image = Image.new("RGB", (64, 128))
    image.paste("white", (DOT[0] - 2, DOT[1] - 2, DOT[0] + 2, DOT[1] + 2))
    cell = camboard.compare(image, [model], classes=1, crop=crop).cell()
    drawn = np.asarray(camboard.picture(cell, 128, view="heatmap"), int)
    heat = np.abs(drawn[:, :, None] - palette("inferno")).sum(3).argmin(2) * (np.ptp(drawn, axis=2) > 0)
    hottest = np.argwhere(heat > 0.7 * heat.max())
    assert drawn.shape == (128, 64, 3)
    assert hottest.mean(0)[::-1] + 0.5 == pytest.approx(DOT, abs=1.1)


def test_what_a_crop_leaves_out_is_not_drawn_as_cold(photo):
    cell = camboard.compare(photo, [camboard.model(tiny()[0], preprocess="unit,size=32")], crop=True).cell()
    edge = np.asarray(camboard.picture(cell, 600))[:, :160]
    assert cell.frame.box(photo.size) == pytest.approx((168.75, 18.75, 431.25, 281.25))
    assert edge.min() >= 170
    assert np.ptp(edge, axis=2).max() == 0


@pytest.mark.parametrize(
    "change", [ImageOps.mirror, lambda image: image.rotate(90), transforms.RandomResizedCrop(64, (0.1, 0.3))]
)
def test_hidden_geometry_is_drawn_on_the_input_and_left_out_of_agreement(photo, change):
    model = tiny()[0]
    result = camboard.compare(photo, [(model, to_tensor), (model, lambda image: to_tensor(change(image)))], "deep")
    plain, hidden = result.cells
    assert (plain.frame, hidden.frame, hidden.backdrop[0].size) == (WHOLE, None, (32, 32))
    assert agreement(result.cells).left_out == [hidden]
    assert "what the network saw" in cell_tile(hidden, Style()).note


def test_each_view_gives_its_own_colours():
    grey = Image.new("RGB", (2, 1), (100, 100, 100)), WHOLE
    values = np.array([[-4.0, 2.0]])

    def pixels(scale=None, **style):
        return np.asarray(draw(values, grey, Style(**style), scale, side=2))[0].tolist()

    assert pixels(view="matrix", colour_map="jet") == [[0, 0, 127], [127, 0, 0]]
    assert pixels(view="added", colour_map="jet", opacity=0.5) == [[100, 100, 164], [164, 100, 100]]
    assert pixels(4, view="heatmap")[1] == palette("inferno")[128].tolist()
    against, in_favour = pixels(view="heatmap", signed=True)
    assert against[2] > against[0]
    assert in_favour[0] > in_favour[2]
