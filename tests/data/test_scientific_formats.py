"""Scientific and medical files: each gives its clean twin's pixels, or is refused with its cause."""

import io

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pydicom import uid
from torchvision import transforms

import camboard
from camboard import InputError
from camboard.batch.dataset import read_dataset
from camboard.data.images import decode_photo, load_photo
from tests.helpers.image_files import deep, dicom, npy, tiff
from tests.helpers.nets import tiny, to_tensor
from tests.helpers.paths import recipe


def assert_pixels(data, twin):
    found = np.asarray(decode_photo(data, "no suffix").image, int)
    assert np.array_equal(found, np.broadcast_to(np.atleast_3d(twin), (*twin.shape[:2], 3)))


RGB = {"photometric": "rgb"}
COLOUR_FILES = {
    "planar 16-bit": lambda c: tiff(deep(c, 65535).transpose(2, 0, 1), planarconfig="separate", **RGB),
    "planar float": lambda c: tiff(deep(c, 1, np.float32).transpose(2, 0, 1), planarconfig="separate", **RGB),
    "planar 8-bit": lambda c: tiff(c.transpose(2, 0, 1), planarconfig="separate", **RGB),
    "infrared": lambda c: tiff(deep(np.dstack([c, c[..., 0] // 4])), extrasamples=["unspecified"], **RGB),
    "8-bit infrared": lambda c: tiff(np.dstack([c, c[..., 0] // 4]), extrasamples=["unspecified"], **RGB),
    "infrared, marked as alpha": lambda c: tiff(deep(np.dstack([c, c[..., 0]])), **RGB),
    "12-bit alpha": lambda c: tiff(deep(np.dstack([c, c[..., 0] * 0 + 255])), **RGB),
    "BigTIFF": lambda c: tiff(deep(c), bigtiff=True, **RGB),
    "tiles, LZW, big-endian": lambda c: tiff(deep(c), tile=(16, 16), compression="lzw", byteorder=">", **RGB),
    "ImageJ channels": lambda c: tiff(deep(c).transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}),
    "npy": npy,
    "npy, channels first": lambda c: npy(deep(c, 1, np.float32).transpose(2, 0, 1)[None]),
    "DICOM": lambda c: dicom(c, "RGB"),
}
GRAY_FILES = {
    "WhiteIsZero": lambda g: tiff(deep(255 - g, 65535), photometric="miniswhite"),
    "8-bit WhiteIsZero": lambda g: tiff(255 - g, photometric="miniswhite"),
    "signed": lambda g: tiff(deep(g, 3000, np.int16, low=-1000)),
    "signed bytes": lambda g: tiff(deep(g, 127, np.int8, low=-128)),
    "small floats": lambda g: npy(deep(g, 0.002, np.float32)),
    "ImageJ's range": lambda g: tiff(deep(g, 1510, low=1000), imagej=True, metadata={"min": 1000, "max": 1510}),
    "packed 12-bit": lambda g: tiff(deep(g), bitspersample=12),
    "turned": lambda g: tiff(np.rot90(deep(g)), extratags=[(274, "H", 1, 6)]),
    "npy": lambda g: npy(deep(g)),
    "DICOM": lambda g: dicom(deep(g)),
    "DICOM without a header": lambda g: dicom(deep(g), header=False),
    "MONOCHROME1": lambda g: dicom(deep(255 - g), "MONOCHROME1"),
    # By the standard's formula, this window runs from -160 to 239, which is stored as 864 to 1263.
    "CT": lambda g: dicom(
        deep(g, 1263, low=864), RescaleSlope=1, RescaleIntercept=-1024, WindowCenter=[40, 9], WindowWidth=[400, 9]
    ),
    "lossless JPEG": lambda g: dicom(
        deep(g), encode=lambda v: imagecodecs.jpeg8_encode(v, lossless=True, bitspersample=16), syntax=uid.JPEGLossless
    ),
    "JPEG-LS": lambda g: dicom(deep(g), encode=imagecodecs.jpegls_encode, syntax=uid.JPEGLSLossless),
}


@pytest.mark.parametrize("name", COLOUR_FILES)
def test_colour_files(colour, name):
    assert_pixels(COLOUR_FILES[name](colour), colour)


@pytest.mark.parametrize("name", GRAY_FILES)
def test_gray_files(gray, name):
    assert_pixels(GRAY_FILES[name](gray), gray)


@pytest.mark.parametrize(
    ("top", "kind", "filler", "write"),
    [
        (1, np.float32, -9999, lambda v: tiff(v, extratags=[(42113, "s", 0, "-9999")])),
        (1, np.float32, -9999, tiff),
        (4095, np.uint16, 65535, lambda v: tiff(v, extratags=[(42113, "s", 0, "65535")])),
        (4095, np.int16, -2000, lambda v: dicom(v, PixelPaddingValue=-2000)),
    ],
)
def test_pixels_without_data_do_not_flatten_the_rest(gray, top, kind, filler, write):
    values, twin = deep(gray, top, kind), gray.copy()
    values[-9:, -9:], twin[-9:, -9:] = filler, 0
    assert_pixels(write(values), twin)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "JPEG"])
def test_malformed_exif_is_no_reason_to_refuse(colour, kind):
    files = []
    for options in ({}, {"exif": b"Exif\0\0not a directory"}):
        Image.fromarray(colour).save(buffer := io.BytesIO(), kind, lossless=True, **options)
        files.append(decode_photo(buffer.getvalue(), "a"))
    assert files[0].digest == files[1].digest


STACK = np.zeros((9, 20, 30), np.uint16)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.tif", tiff(STACK), "a volume of 9 slices"),
        ("a.tif", tiff(STACK.astype(np.uint8), imagej=True, metadata={"axes": "ZYX"}), "a volume of 9 slices"),
        ("a.npy", npy(STACK), "a volume of 9 slices"),
        ("a.dcm", dicom(STACK), "a volume of 9 slices"),
        ("a.nii.gz", b"\x1f\x8b\x08", "a volume"),
        ("a.tif", tiff(STACK, photometric="minisblack", planarconfig="separate"), "9 bands"),
        ("a.npy", npy(np.array([{}])), "Python objects"),
        ("a.npy", npy(np.arange(5)), "not an image"),
        ("a.npy", npy(STACK[0])[:-50], "truncated"),
        ("a.dcm", dicom(STACK[0])[:-50], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(name, data, message):
    with pytest.raises(InputError, match=message):
        decode_photo(data, name)


def test_no_dicom_tag_reaches_an_output(cli, gray, tmp_path):
    (tmp_path / "scans").mkdir()
    (scan := tmp_path / "scans/IM0001").write_bytes(dicom(deep(gray)))
    printed = cli("compare", scan, "-m", recipe("healthy"), "--out", tmp_path / "out/one")[1]
    printed += cli("batch", scan.parent, "-m", recipe("healthy"), "--out", tmp_path / "out/all")[1]
    written = [path.read_bytes() for path in (tmp_path / "out").rglob("*.*") if path.is_file()]
    assert "for 1 image" in printed
    assert b"Confidential" in scan.read_bytes()
    assert not any(b"Confidential" in data for data in [printed.encode(), *written])


def test_one_value_is_one_gray_throughout_a_batch(cli, gray, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for top in (3500, 16000, 60000):
        values = deep(gray, top)
        values[5, 5] = 3000
        (folder / f"{top}.tif").write_bytes(tiff(values))
    for options, window, level in (([], (0, 65535), 12), (["--window", "-1000,9200"], (-1000, 9200), 100)):
        out = tmp_path / str(level)
        assert cli("batch", folder, "-m", recipe("healthy"), *options, "--out", out)[0] == 0
        dataset = read_dataset(out)
        assert {dataset.photo(path.name).image.getpixel((5, 5)) for path in folder.iterdir()} == {(level,) * 3}
        alone = camboard.compare(folder / "3500.tif", [recipe("healthy")], window=window).cells[-1]
        assert dataset.table.query("image == '3500.tif'")["peak"].iloc[-1] == pytest.approx(alone.peak, rel=1e-3)
        assert f"values {window[0]} to {window[1]} windowed" in (out / "report.html").read_text()


def test_a_new_image_that_widens_the_window_makes_the_others_be_done_again(gray, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for top in (4095, 65535):
        (folder / f"{top}.tif").write_bytes(tiff(deep(gray, top)))
        assert camboard.run_batch(folder, [tiny()], tmp_path / "out").resumed == 0
    assert set(pd.read_parquet(tmp_path / "out/table.parquet")["changes"]) == {"values 0 to 65535 windowed to 8 bits"}


@pytest.mark.parametrize("window", ["5", "9,1", "a,b", "0,inf"])
def test_a_bad_window_is_refused(cli, photo_file, tmp_path, window):
    status, printed = cli("compare", photo_file, "-m", recipe("healthy"), "--window", window, "--out", tmp_path / "o")
    assert (status, "two numbers" in printed) == (2, True)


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


def test_scans_of_several_depths_keep_the_windows_that_they_state(gray, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for top in (1023, 4095, 65535):
        (folder / f"{top}.dcm").write_bytes(dicom(deep(gray, top), WindowCenter=(top + 1) / 2, WindowWidth=top + 1))
    assert "own window" in camboard.run_batch(folder, [tiny()], tmp_path / "out").notices[0]
    dataset = read_dataset(tmp_path / "out")
    assert np.ptp(dataset.view()["peak"]) < 1e-6
    assert all(np.array_equal(np.asarray(dataset.photo(name).image)[..., 0], gray) for name in dataset.paths)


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
