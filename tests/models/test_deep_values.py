"""An image of more than 8 bits reaches a recipe in the form that the recipe expects."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import camboard
from camboard import InputError
from camboard.data.images import load_photo
from tests.helpers.image_files import deep, dicom, tiff
from tests.helpers.nets import tiny, to_tensor


def scaled_by(function):
    return lambda image: torch.tensor(function(np.asarray(image.convert("F")))).float().expand(3, -1, -1)


def input_of(path, function, **options):
    model = camboard.model((tiny()[0], function), **options)
    return camboard.compare(path, [model], cache=False).cell().input.tensor


@pytest.mark.parametrize(
    ("low", "top", "function"),
    [
        (0, 4095, lambda v: v / 4095),
        (0, 4095, lambda v: (v / 4095 - 0.45) / 0.22),
        (0, 65535, lambda v: v / 65535),
        (-1000, 3000, lambda v: (v.clip(-175, 250) + 175) / 425),
        (-1000, 3000, lambda v: (v.clip(-1000, 400) + 1000) / 1400),
    ],
)
def test_a_recipe_for_deep_values_gets_them(gray, tmp_path, low, top, function):
    values = deep(gray, top, np.int16 if low else np.uint16, low)
    (path := tmp_path / "scan.tif").write_bytes(tiff(values))
    np.testing.assert_allclose(input_of(path, scaled_by(function))[0], function(values.astype(float)), atol=1e-5)


@pytest.mark.parametrize(
    "preprocess",
    [
        to_tensor,
        scaled_by(lambda v: v / 255),
        lambda image: (x := transforms.ToTensor()(image.convert("RGB"))) / x.max(),
        lambda image: transforms.ToTensor()(image.convert("RGB")),
        transforms.Compose([transforms.Resize(32), transforms.ToTensor(), transforms.Normalize([0.4] * 3, [0.2] * 3)]),
    ],
)
def test_a_recipe_for_8_bits_gets_those(gray, tmp_path, preprocess):
    (path := tmp_path / "scan.tif").write_bytes(tiff(deep(gray)))
    assert np.array_equal(input_of(path, preprocess), preprocess(Image.fromarray(gray).convert("RGB")))


def test_a_recipe_that_could_be_for_either_is_asked_about(gray, tmp_path):
    (path := tmp_path / "scan.tif").write_bytes(tiff(deep(gray)))
    unscaled = scaled_by(lambda v: v)
    with pytest.raises(InputError, match=r"--preprocess file-values.*--preprocess 8-bit"):
        input_of(path, unscaled)
    assert [input_of(path, unscaled, preprocess=answer).max() for answer in ("file-values", "8-bit")] == [4095, 255]


@pytest.mark.parametrize(
    ("window", "function"),
    [({}, lambda v: (v - 300) / 150), ({"WindowCenter": 900, "WindowWidth": 400}, lambda v: (v - v.min()) / np.ptp(v))],
)
def test_other_doubtful_recipes_are_asked_about_too(gray, tmp_path, window, function):
    (path := tmp_path / "scan.dcm").write_bytes(dicom(deep(gray), **window))
    with pytest.raises(InputError, match="--preprocess file-values"):
        input_of(path, scaled_by(function))


def test_a_flat_input_is_said_to_be(gray, photo, tmp_path):
    (path := tmp_path / "scan.tif").write_bytes(tiff(deep(gray)))
    assert "nearly flat" in camboard.compare(path, [tiny()], window=(5000, 6000)).notices[0]
    assert "more than 8 bits" in camboard.compare(photo, [(tiny()[0], scaled_by(lambda v: v / 4095))]).notices[0]


def test_a_study_of_deep_values_replays_without_its_file(gray, tmp_path):
    (path := tmp_path / "scan.dcm").write_bytes(dicom(deep(gray)))
    model = tiny()[0], scaled_by(lambda v: v / 4095)
    camboard.save(camboard.compare(path, [model], window=(1000, 2000)), tmp_path / "out")
    shown = load_photo(path).digest
    path.unlink()
    again = camboard.replay(tmp_path / "out", [model])
    assert again.matches
    assert again.outcome.study.photo.digest != shown
    assert again.outcome.cell().input.tensor.max() == 1
