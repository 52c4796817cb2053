"""What a running batch needs to know of the rows that are stored, without reading all of them into memory."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from camboard.batch.layer_similarity import Features
from camboard.batch.store import TABLE_NAME, read_part
from camboard.util.arrays import Array

_FEATURE_IMAGES = 128


def image_classes(out: Path) -> dict[str, str]:
    """The class of each image in the table: its label, or if they have no two labels, the first prediction."""
    table = pq.read_table(out / TABLE_NAME, columns=["image", "label", "prediction_label"]).to_pandas()
    column = "label" if table["label"].nunique() > 1 else "prediction_label"
    return dict(table.dropna(subset=column).drop_duplicates("image")[["image", column]].to_numpy().tolist())


def features(finished: Mapping[str, Path]) -> Iterator[Features]:
    """The mean of each channel in each model and layer, for some of the `finished` images at a time."""
    by_image: dict[str, dict[tuple[str, str], Array]] = {}
    for part in dict.fromkeys(finished.values()):
        table = read_part(part).select(["image", "model", "layer", "features"]).drop_null()
        names = zip(*(table[column].to_pylist() for column in ("image", "model", "layer")), strict=True)
        for (image, model, layer), values in zip(names, table["features"].to_numpy(), strict=True):
            if finished.get(image) == part:
                by_image.setdefault(image, {})[model, layer] = values
        if len(by_image) >= _FEATURE_IMAGES:
            yield _stacked(by_image)
            by_image = {}
    if by_image:
        yield _stacked(by_image)


def table_images(out: Path) -> set[str]:
    """The names of the images in the table of an earlier run, if that finished."""
    try:
        return set(pq.read_table(out / TABLE_NAME, columns=["image"])["image"].to_pylist())
    except (OSError, pa.ArrowException):
        return set()


def _stacked(by_image: Mapping[str, Mapping[tuple[str, str], Array]]) -> Features:
    """The features of these images, for the layers that all of them have."""
    images = list(by_image.values())
    layers = [layer for layer in images[0] if all(layer in one for one in images)]
    return {layer: np.stack([one[layer] for one in images]) for layer in layers}
