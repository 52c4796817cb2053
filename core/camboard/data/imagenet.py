"""ImageNet's classes, from one source, so that every library's models count as sharing them.

A class is a WordNet synset, with an id such as n02012849. Names alone do not tell classes apart: "crane" is two.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import distribution

from camboard.data.labels import Labels


@functools.cache
def imagenet_labels(assumed: bool = False) -> Labels:
    """ImageNet's 1000 class names. With `assumed`, their source says that only the number of classes suggested them."""
    return synset_labels(_thousand_synsets(), "ImageNet, assumed from the 1000 classes" if assumed else "ImageNet")


def synset_labels(synsets: Sequence[str], source: str) -> Labels:
    """The labels for a model whose classes are these WordNet ids, in this order. `source` says how that is known."""
    names, titles = (tuple(map(table.__getitem__, synsets)) for table in (_lemmas(), _titles()))
    return Labels(names, source, tuple(synsets), titles)


def labels_from(names: Sequence[str], source: str) -> Labels:
    """Labels with these names. If all are synset ids, as ImageNet's folder names are, they get ImageNet's names."""
    are_synsets = all(len(name) == 9 and name.startswith("n") and name[1:].isdecimal() for name in names)
    if are_synsets and all(name in _lemmas() for name in names):
        return synset_labels(names, source)
    return Labels(tuple(names), source)


def _timm_file(name: str) -> str:
    # timm's files are read directly, because importing it costs seconds that a Keras model or a recipe should not pay.
    return (distribution("timm").locate_file("timm/data/_info") / name).read_text()


@functools.cache
def _thousand_synsets() -> list[str]:
    return _timm_file("imagenet_synsets.txt").split()


@functools.cache
def _lemmas() -> dict[str, str]:
    """Each synset's synonyms, separated by commas."""
    return dict(line.split("\t") for line in _timm_file("imagenet_synset_to_lemma.txt").splitlines())


@functools.cache
def _titles() -> dict[str, str]:
    """A unique title for each synset: its first synonym, followed by its id if another synset starts with that too.

    The 1000 usual classes are compared only with one another, so that a rare namesake does not add an id to theirs.
    """
    first = {synset: lemma.split(", ")[0] for synset, lemma in _lemmas().items()}
    usual = set(_thousand_synsets())
    uses, usual_uses = Counter(first.values()), Counter(first[synset] for synset in usual)
    return {
        synset: word if (usual_uses if synset in usual else uses)[word] == 1 else f"{word} ({synset})"
        for synset, word in first.items()
    }
