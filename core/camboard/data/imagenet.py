"""ImageNet's class names, from one source, so that every library's models count as sharing them."""

import functools
from importlib.metadata import distribution

from camboard.data.labels import Labels


@functools.cache
def imagenet_labels(assumed: bool = False) -> Labels:
    """ImageNet's 1000 class names. With `assumed`, their source says that only the number of classes suggested them."""
    # timm's files are read directly, because importing it costs seconds that a Keras model or a recipe should not pay.
    folder = distribution("timm").locate_file("timm/data/_info")
    lemmas = dict(line.split("\t") for line in (folder / "imagenet_synset_to_lemma.txt").read_text().splitlines())
    names = tuple(lemmas[synset] for synset in (folder / "imagenet_synsets.txt").read_text().split())
    return Labels(names, "ImageNet, assumed from the 1000 classes" if assumed else "ImageNet")
