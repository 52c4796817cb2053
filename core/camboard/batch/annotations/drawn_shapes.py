"""Reads the files of the tools that objects are drawn in: Pascal VOC's and CVAT's XML, and LabelMe's JSON."""

import base64
import io
import json
import math
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from camboard.batch.annotations.shapes import (
    MAX_BOXES_BYTES,
    MAX_LIST_BYTES,
    MAX_MASK_BYTES,
    Annotation,
    check_pixels,
    corners,
    drawn,
    ellipse,
    pasted,
    reading,
)
from camboard.batch.image_set import ObjectMask
from camboard.data.image_formats.everyday import open_with_pillow
from camboard.util.files import read_bytes


def read_voc(path: Path) -> ObjectMask:
    """The boxes of one image."""
    with reading(path.name, "a Pascal VOC file"):
        root = ElementTree.fromstring(read_bytes(path, MAX_BOXES_BYTES))
        width, height = (float(root.findtext(f"size/{side}", "0")) for side in ("width", "height"))
        if min(width, height) <= 0:
            raise ValueError("it does not give the image's size")
        edges = ("xmin", "ymin", "xmax", "ymax")
        boxes = [[float(box.findtext(edge, "")) for edge in edges] for box in root.findall("object/bndbox")]
        return ObjectMask(drawn([corners(*box) for box in boxes], width, height), width / height, is_bare=True)


def read_labelme(path: Path) -> ObjectMask:
    """The shapes of one image. Points and lines have no inside, and are left out."""
    with reading(path.name, "a LabelMe file"):
        content = json.loads(read_bytes(path, MAX_MASK_BYTES))  # It may have the photo in it.
        width, height = float(content["imageWidth"]), float(content["imageHeight"])
        outlines, masks = [], []
        for shape in (one for one in content["shapes"] if one.get("label") not in ("_background_", "__ignore__")):
            points = [float(number) for point in shape["points"] for number in point]
            match shape.get("shape_type") or "polygon":
                case "rectangle" if len(points) == 4:
                    outlines.append(corners(*points))
                case "circle":
                    radius = math.dist(points[:2], points[2:])
                    outlines.append(ellipse(points[0], points[1], radius, radius))
                case "mask":
                    part = open_with_pillow(io.BytesIO(base64.b64decode(shape["mask"])))
                    check_pixels(*part.size)
                    masks.append(
                        pasted(np.asarray(part.convert("L")) > 0, int(points[0]), int(points[1]), width, height)
                    )
                case "polygon" | "rectangle" | "rotation" | "oriented_rectangle":
                    outlines.append(points)
        return ObjectMask(np.any([drawn(outlines, width, height), *masks], 0), width / height)


def read_cvat(path: Path) -> dict[str, Annotation]:
    """The annotation of each image that has shapes, from a file in the format "CVAT for images"."""
    with reading(path.name, "a CVAT file"):
        images = ElementTree.fromstring(read_bytes(path, MAX_LIST_BYTES)).findall("image")
        return {image.attrib["name"]: partial(_cvat_mask, image) for image in images if len(image)}


def _cvat_mask(image: ElementTree.Element) -> ObjectMask:
    with reading(f"The entry for {image.get('name')}", "as CVAT defines it"):
        width, height = _numbers(image, "width", "height")
        outlines, masks = [], []
        for shape in image:
            match shape.tag:
                case "box":
                    outlines.append(_turned(corners(*_numbers(shape, "xtl", "ytl", "xbr", "ybr")), shape))
                case "ellipse":
                    outlines.append(_turned(ellipse(*_numbers(shape, "cx", "cy", "rx", "ry")), shape))
                case "polygon":
                    outlines.append(list(map(float, shape.attrib["points"].replace(";", ",").split(","))))
                case "mask":  # Its counts of background and object pixels in turn run along the rows of its box.
                    left, top, across, down = map(int, _numbers(shape, "left", "top", "width", "height"))
                    check_pixels(across, down)
                    if sum(counts := list(map(int, shape.attrib["rle"].split(",")))) != across * down:
                        raise ValueError("its counts do not add up to its size")
                    part = np.repeat(np.arange(len(counts)) % 2, counts).reshape(down, across)
                    masks.append(pasted(part, left, top, width, height))
        return ObjectMask(np.any([drawn(outlines, width, height), *masks], 0), width / height)


def _numbers(element: ElementTree.Element, *names: str) -> list[float]:
    return [float(element.attrib[name]) for name in names]


def _turned(outline: list[float], shape: ElementTree.Element) -> list[float]:
    """The outline after the shape's rotation, which is clockwise around its centre."""
    points = np.array(outline[::2]) + 1j * np.array(outline[1::2])
    points = points.mean() + (points - points.mean()) * np.exp(1j * math.radians(float(shape.get("rotation", 0))))
    return [float(number) for point in points for number in (point.real, point.imag)]
