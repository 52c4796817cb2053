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
    """One gray frame's samples, little-endian, in as many bytes each as the file allocates."""
    if runner.samples_per_pixel != 1:
        raise NotImplementedError("a colour JPEG leaves open whether its samples are RGB or YBR")
    decode = imagecodecs.jpegls_decode if runner.transfer_syntax in _JPEG_LS else imagecodecs.jpeg8_decode
    return bytearray(np.asarray(decode(data), f"<u{runner.bits_allocated // 8}").tobytes())
