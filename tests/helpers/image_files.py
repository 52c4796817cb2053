"""Images as the bytes of a file, in everyday, scientific and medical formats."""

import io

import numpy as np
import pydicom
import tifffile
from pydicom import uid


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


PATIENT = "Confidential^Patient"


def deep(levels, top=4095, kind=np.uint16, low=0):
    values = low + levels / 255 * (top - low)
    return (values if np.dtype(kind).kind == "f" else np.rint(values)).astype(kind)


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def npy(values):
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def dicom(values, kind="MONOCHROME2", encode=None, syntax=None, header=True, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID, file.PatientName = uid.SecondaryCaptureImageStorage, PATIENT
    file.set_pixel_data(values, kind, 8 * values.itemsize)
    file.update(tags)
    if encode:
        file.PixelData = pydicom.encaps.encapsulate([encode(values)])
        file["PixelData"].VR, file.file_meta.TransferSyntaxUID = "OB", syntax
    if not header:
        del file.file_meta
    file.save_as(buffer := io.BytesIO(), enforce_file_format=header, **({} if header else {"implicit_vr": True}))
    return buffer.getvalue()
