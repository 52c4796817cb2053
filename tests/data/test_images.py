"""Each file, as people save it, gives the pixels of its clean twin."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from camboard import InputError
from camboard.data.images import decode_photo, load_photo
from tests.helpers.image_files import encoded


@pytest.fixture(scope="module")
def clean(photo):
    return photo.resize((96, 48))


def gap(data, twin):
    photo = decode_photo(data, "any name.bin")
    assert (photo.image.mode, photo.image.size, photo.image.info) == ("RGB", twin.size, {})
    return np.abs(np.asarray(photo.image, int) - np.asarray(twin.convert("RGB"))).mean()


LOSSY = {"JPEG": {"quality": 98, "subsampling": 0}, "AVIF": {"quality": 98, "subsampling": "4:4:4"}}
LOSSY["HEIF"] = {"quality": 98, "chroma": 444}


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "WEBP", *LOSSY])
def test_each_format_gives_the_same_pixels(clean, kind):
    assert gap(encoded(clean, kind, **LOSSY.get(kind, {"lossless": True})), clean) <= 2 * (kind in LOSSY)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", *LOSSY])
@pytest.mark.parametrize(("orientation", "stored"), [(6, "ROTATE_90"), (3, "ROTATE_180"), (2, "FLIP_LEFT_RIGHT")])
def test_a_photo_is_turned_upright_by_its_exif(clean, kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = LOSSY.get(kind, {"lossless": True})
    assert gap(encoded(clean.transpose(Image.Transpose[stored]), kind, exif=exif.tobytes(), **options), clean) <= 2


def test_a_pil_image_is_cleaned_too_and_not_changed(clean):
    exif = Image.Exif()
    exif[0x0112] = 6
    opened = Image.open(io.BytesIO(encoded(clean.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)))
    photo = load_photo(opened)
    assert photo.digest == load_photo(clean).digest
    assert (opened.size, opened.getexif()[0x0112]) == ((48, 96), 6)
    assert "upright" in photo.changes[0]


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "TIFF"), ("P", "PNG"), ("P", "GIF"), ("L", "PNG"), ("1", "PNG")])
def test_each_colour_mode_becomes_rgb(clean, mode, kind):
    converted = clean.convert(mode)
    assert gap(encoded(converted, kind), clean if mode == "CMYK" else converted) == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_hidden_pixels_stay_hidden(mode):
    image = Image.new(mode, (4, 2), 0)
    options = {"transparency": 0} if mode == "P" else {}
    assert gap(encoded(image, "PNG", **options), Image.new("RGB", (4, 2), "white")) == 0


def test_the_first_frame_is_taken_and_said_to_be(clean):
    data = encoded(clean, "TIFF", save_all=True, append_images=[clean.rotate(90)])
    assert gap(data, clean) == 0
    assert decode_photo(data, "a.tif").changes == ("frame 1 of 2 taken",)


def test_a_16_bit_ramp_is_windowed_to_8_bits():
    photo = decode_photo(encoded(Image.fromarray(np.array([[0, 1000, 30000, 65535]], np.uint16)), "PNG"), "ramp.png")
    assert np.asarray(photo.image)[0, :, 0].tolist() == [0, 4, 117, 255]
    assert photo.changes == ("values 0 to 65535 windowed to 8 bits",)


@pytest.mark.parametrize("gray", [True, False])
@pytest.mark.parametrize(
    ("suffix", "kind", "top"),
    [
        (".png", np.uint16, 65535),
        (".png", np.uint16, 4095),
        (".tif", np.uint16, 65535),
        (".tif", np.uint16, 4095),
        (".tif", np.float32, 1),
        (".tif", np.float32, 255),
        (".tif", np.float64, 1),
    ],
)
def test_deep_pixels_give_their_8_bit_twin(clean, gray, suffix, kind, top):
    twin = clean.convert("L") if gray else clean
    values = (np.asarray(twin) if gray else np.asarray(twin)[..., ::-1]) / 255 * top
    values = np.rint(values) if kind is np.uint16 else values
    assert gap(cv2.imencode(suffix, values.astype(kind))[1].tobytes(), twin) == 0


def test_floats_just_past_their_range_are_not_darkened(clean):
    values = np.asarray(clean.convert("L"), np.float32) / 255
    values[0, :2] = 1.02, -0.01
    assert gap(encoded(Image.fromarray(values), "TIFF"), clean.convert("L")) < 0.2


def test_signed_values_are_windowed_and_nan_is_black():
    photo = decode_photo(encoded(Image.fromarray(np.array([[-1000, 0, np.nan, 3000]], np.float32)), "TIFF"), "ct.tif")
    assert np.asarray(photo.image)[0, :, 0].tolist() == [0, 64, 0, 255]
    assert len(photo.changes) == 2


def test_a_colour_profile_is_applied(clean):
    """The profile's red and blue primaries are swapped, so the right answer is known exactly."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    stored = Image.fromarray(np.asarray(clean)[..., ::-1])
    assert gap(encoded(stored, "PNG", icc_profile=swapped), clean) < 0.5
    assert decode_photo(encoded(clean, "PNG", icc_profile=profile), "a.png").digest == load_photo(clean).digest


def test_a_file_is_read_whatever_its_name(clean, tmp_path):
    (path := tmp_path / "猫 #1 (final).jpg").write_bytes(encoded(clean, "PNG"))
    assert (load_photo(path).name, load_photo(path).digest) == (path.name, load_photo(clean).digest)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF"])
def test_a_truncated_file_is_refused(clean, kind):
    data = encoded(clean, kind)
    with pytest.raises(InputError, match=r"cut\.img is (damaged or truncated|not a readable)"):
        decode_photo(data[: len(data) * 2 // 3], "cut.img")


@pytest.mark.parametrize(("data", "message"), [(b"", "is empty"), (b"<html>404</html>", "not a readable")])
def test_an_empty_file_or_a_web_page_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        decode_photo(data, "photo.jpg")


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    data = bytearray(encoded(Image.new("L", (1, 1)), "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="limit of 150 megapixels"):
        decode_photo(bytes(data), "huge.png")


def test_a_108_megapixel_photo_opens():
    assert decode_photo(encoded(Image.new("L", (12_000, 9_000)), "JPEG"), "phone.jpg").preview.size == (896, 672)
