"""Scientific and medical files: each gives its clean twin's pixels, or is refused with its cause."""

import contextlib
import io
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from camboard import InputError
from camboard.data.images import decode_photo, load_photo, photo_of_array
from tests.helpers.image_files import deep, dicom, npy, tiff


def assert_pixels(data, twin):
    found = np.asarray(decode_photo(data, "no suffix").image, int)
    assert np.array_equal(found, np.broadcast_to(np.atleast_3d(twin), (*twin.shape[:2], 3)))


RGB = {"photometric": "rgb"}
JFIF = b"\xff\xd8\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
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
    "JPEG-LS": lambda c: dicom(c, "RGB", imagecodecs.jpegls_encode, uid.JPEGLSLossless),
    "JPEG-LS, said to be planar": lambda c: dicom(
        c, "RGB", imagecodecs.jpegls_encode, uid.JPEGLSLossless, PlanarConfiguration=1
    ),
    "lossless JPEG": lambda c: dicom(c, "RGB", lambda v: imagecodecs.jpeg8_encode(v, lossless=True), uid.JPEGLossless),
    "lossless JPEG with a JFIF marker": lambda c: dicom(
        c, "RGB", lambda v: JFIF + imagecodecs.jpeg8_encode(v, lossless=True)[2:], uid.JPEGLossless
    ),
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
def test_each_colour_file_gives_its_twins_pixels(colour, name):
    assert_pixels(COLOUR_FILES[name](colour), colour)


@pytest.mark.parametrize("name", GRAY_FILES)
def test_each_gray_file_gives_its_twins_pixels(gray, name):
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


NO_DATA = {"extratags": [(42113, "s", 0, "255")]}
GRAYS = np.arange(256, dtype=np.uint16)[None].repeat(3, 0) * 257


@pytest.mark.parametrize(
    "write",
    [
        lambda v: tiff(v, **NO_DATA),
        lambda v: tiff(np.dstack([v] * 3), **RGB, **NO_DATA),
        lambda v: tiff(np.dstack([v] * 4), photometric="minisblack", planarconfig="contig", **NO_DATA),
        lambda v: tiff(v, photometric="palette", colormap=GRAYS, **NO_DATA),
        lambda v: dicom(v, PixelPaddingValue=255),
    ],
)
def test_pixels_without_data_are_black_at_8_bits(write):
    data = write(np.array([[255, 9, 254], [7, 255, 0]], np.uint8))
    assert_pixels(data, np.array([[0, 9, 254], [7, 0, 0]]))
    assert "having no data set to black" in decode_photo(data, "a").changes[-1]


def test_a_full_band_alone_is_a_colour():
    values = np.array([[[255, 0, 0], [255, 255, 255]]], np.uint8)
    assert_pixels(tiff(values, **RGB, **NO_DATA), np.array([[[255, 0, 0], [0, 0, 0]]]))


@pytest.mark.parametrize("kind", ["MONOCHROME2", "MONOCHROME1"])
def test_a_dicom_of_one_bit_is_black_and_white(gray, kind):
    bits = gray[:21, :27] > np.median(gray[:21, :27])
    packed = np.packbits(bits, bitorder="little").tobytes() + b"\0"
    data = dicom(bits.astype(np.uint8), kind, BitsAllocated=1, BitsStored=1, HighBit=0, PixelData=packed)
    assert_pixels(data, 255 * (bits == (kind == "MONOCHROME2")))


@pytest.mark.parametrize("name", ["jpeg_gdcm", "jls_lossy_line", "jls_lossy_sample"])
def test_colour_jpegs_of_other_encoders_equal_their_twin(name):
    samples = Path(pydicom.__file__).parent / "data/test_files"
    found, twin = (load_photo(samples / f"SC_rgb_{one}.dcm").image for one in (name, "rle"))
    assert np.abs(np.asarray(found, int) - twin).max() <= 2 * ("lossy" in name)


def test_a_jpeg_ls_in_ybr_is_converted_once(colour):
    values = np.asarray(Image.fromarray(colour).convert("YCbCr"))
    data = dicom(values, "YBR_FULL", imagecodecs.jpegls_encode, uid.JPEGLSLossless)
    assert np.abs(np.asarray(decode_photo(data, "a").image, int) - colour).max() <= 3


def enhanced(spacing):
    measures, group = pydicom.Dataset(), pydicom.Dataset()
    measures.PixelSpacing, group.PixelMeasuresSequence = spacing, [measures]
    return {"SharedFunctionalGroupsSequence": [group]}


def region(unit_across, across, down):
    made = pydicom.Dataset()
    made.PhysicalUnitsXDirection, made.PhysicalUnitsYDirection = unit_across, 3
    made.PhysicalDeltaX, made.PhysicalDeltaY = across, down
    return made


@pytest.mark.parametrize(
    ("write", "repeats"),
    [
        (lambda g: dicom(deep(g), PixelSpacing=[0.6, 0.3]), (2, 1)),
        (lambda g: dicom(g, PixelAspectRatio=[1, 3]), (1, 3)),
        (lambda g: dicom(g, ImagePlanePixelSpacing=[0.8, 0.4]), (2, 1)),
        (lambda g: dicom(g, SequenceOfUltrasoundRegions=[region(4, 0.1, 0.5), region(3, 0.01, 0.02)]), (2, 1)),
        (lambda g: dicom(g, PixelSpacing=[0, 0], ImagerPixelSpacing=[0.2, 0.1]), (2, 1)),
        (lambda g: dicom(deep(g), **enhanced([1, 2])), (1, 2)),
        (lambda g: dicom(g, PixelSpacing=[0.5, 0.501]), (1, 1)),
        (lambda g: tiff(g, resolution=(200, 100)), (2, 1)),
        (lambda g: tiff(np.rot90(deep(g)), resolution=(200, 100), extratags=[(274, "H", 1, 6)]), (1, 2)),
        (lambda g: tiff(g, resolution=(1, 500)), (1, 1)),
    ],
)
def test_pixels_that_are_not_square_are_stretched(gray, write, repeats):
    assert_pixels(write(gray), gray.repeat(repeats[0], 0).repeat(repeats[1], 1))
    assert ("as its pixels are not square" in " ".join(decode_photo(write(gray), "a").changes)) == (repeats != (1, 1))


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


def image_file(kind):
    values = np.arange(48 * 48, dtype=np.uint16).reshape(48, 48)
    buffer = io.BytesIO()
    np.save(buffer, values) if kind == "npy" else Image.fromarray(values).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["tiff", "png", "npy"])
@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 160), st.integers(0, 255), st.integers(0, 5000))
def test_a_damaged_deep_image_is_read_or_refused(kind, place, value, length):
    content = bytearray(image_file(kind))
    content[place % len(content)] = value
    for damaged in (content, content[:length]):
        with contextlib.suppress(InputError):
            assert decode_photo(bytes(damaged), f"a.{kind}").image.mode == "RGB"


def test_four_bands_say_what_was_done_to_them():
    bands = np.arange(24 * 4, dtype=np.uint8).reshape(4, 6, 4)
    options = {"photometric": "minisblack", "planarconfig": "contig", "extratags": [("Orientation", "H", 1, 3)]}
    photo = decode_photo(tiff(bands, **options), "bands.tif")
    assert np.array_equal(photo.four_channels, bands[::-1, ::-1])
    assert photo.changes[0] == "turned upright as its EXIF tag asks"


def test_four_bands_in_an_array_are_held_to_the_limit():
    with pytest.raises(InputError, match="more than the limit of 150 megapixels"):
        photo_of_array(np.broadcast_to(np.uint8(0), (15_000, 15_000, 4)), "bands")
