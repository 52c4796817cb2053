"""Which depths of two models correspond: linear CKA between their layers, over all of a batch's images.

CKA is from Kornblith et al., "Similarity of Neural Network Representations Revisited", 2019, arXiv:1905.00414. An image
is described by each channel's mean. The estimate is the unbiased one, since with fewer images than channels the
plain one is high even for unrelated layers.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from camboard.util.arrays import Array
from camboard.util.versioned import StoredValue

LEAST_IMAGES = 8
MOST_CHANNELS = 8192  # of all of one model's layers; the memory grows with its square, and not with the images
_MOST_PAIRS = 3

Layer = tuple[str, str]  # a model's name, and one of its layers'
Features = Mapping[Layer, Array]  # of a few images, each (images, channels)


class LayerSimilarity(StoredValue):
    """The CKA of each of one model's layers with each of another's: 1 is the same up to rotation, and 0 unrelated."""

    models: tuple[str, str]
    rows: list[str]  # the first model's layers
    columns: list[str]
    values: list[list[float]]
    images: int


def layer_similarities(read: Callable[[], Iterator[Features]], models: Sequence[str]) -> list[LayerSimilarity]:
    """Compares the first model with the next ones and the last. `read` gives all the features, twice."""
    count, sums = 0, dict[Layer, Array]()
    for features in filter(None, read()):
        totals = {layer: values.sum(0, dtype=np.float64) for layer, values in features.items()}
        # A layer that some images lack is left out.
        sums = {layer: sums[layer] + totals[layer] for layer in sums if layer in totals} if count else totals
        count += len(next(iter(features.values())))
    layers = {model: [layer for layer in sums if layer[0] == model] for model in models}
    small = [model for model in models if 0 < sum(len(sums[layer]) for layer in layers[model]) <= MOST_CHANNELS]
    if count < LEAST_IMAGES or len(small) < 2:
        return []
    first, others = small[0], list(dict.fromkeys([*small[1:_MOST_PAIRS], small[-1]]))
    used = [layer for model in (first, *others) for layer in layers[model]]
    pairs = [*((layer, layer) for layer in used), *product(layers[first], used[len(layers[first]) :])]
    products = {(a, b): np.zeros((len(sums[a]), len(sums[b])), np.float32) for a, b in pairs}
    length_products, lengths = dict.fromkeys(pairs, 0.0), dict.fromkeys(used, 0.0)
    for features in filter(None, read()):
        centred = {layer: (features[layer] - sums[layer] / count).astype(np.float32) for layer in used}
        squares = {layer: np.square(values, dtype=np.float64).sum(1) for layer, values in centred.items()}
        for a, b in pairs:
            products[a, b] += centred[a].T @ centred[b]
            length_products[a, b] += squares[a] @ squares[b]
        for layer in used:
            lengths[layer] += squares[layer].sum()

    def dependence(a: Layer, b: Layer) -> float:
        """The unbiased HSIC of two layers, times a constant."""
        corrections = lengths[a] * lengths[b] / (count - 1) - count * length_products[a, b]
        return float(np.square(products[a, b], dtype=np.float64).sum() + corrections / (count - 2))

    own = {layer: max(0.0, dependence(layer, layer)) for layer in used}
    return [
        LayerSimilarity(
            models=(first, other),
            rows=[layer for _, layer in layers[first]],
            columns=[layer for _, layer in layers[other]],
            values=[
                [dependence(a, b) / (np.sqrt(own[a] * own[b]) or np.inf) for b in layers[other]] for a in layers[first]
            ],
            images=count,
        )
        for other in others
    ]
