"""A plugin that lets pydicom decode, with imagecodecs, the JPEG variants of hospital scanners that Pillow cannot.

pydicom looks up `DECODER_DEPENDENCIES` and `is_available` here by name.
"""

from typing import Any

import imagecodecs
import numpy as np
from pydicom import pixels, uid

_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, *_JPEG_LS), ("imagecodecs",)
)


def register() -> None:
    """Offers this plugin to pydicom, which tries it after its own."""
    for syntax in DECODER_DEPENDENCIES:
        pixels.get_decoder(syntax).add_plugin("camboard", (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    """Whether this plugin reads that transfer syntax."""
    return syntax in DECODER_DEPENDENCIES


def decode_frame(data: bytes, runner: Any) -> bytearray:
    """One frame's samples, pixel by pixel and little-endian, in as many bytes each as the file allocates.

    Colours are left as they are stored. pydicom converts them if the file says that they are YBR.
    """
    if runner.transfer_syntax in _JPEG_LS:
        samples = imagecodecs.jpegls_decode(data)
    else:
        unconverted = "RGB" if runner.samples_per_pixel == 3 else None
        samples = imagecodecs.jpeg8_decode(data, colorspace=unconverted, outcolorspace=unconverted)
    runner.set_option("planar_configuration", 0)
    return bytearray(np.asarray(samples, f"<u{runner.bits_allocated // 8}").tobytes())
