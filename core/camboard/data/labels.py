"""Class names: how they are shown, and how a typed name or index finds its class."""

import re
from dataclasses import dataclass

from camboard.errors import InputError
from camboard.options import option
from camboard.util.lazy import cached_property
from camboard.util.text import listed, suggestion


@dataclass(frozen=True)
class Labels:
    """The names of a model's classes, in class order, and where they came from."""

    names: tuple[str, ...]
    source: str  # as in "ImageNet" or "your own"; empty when the classes are only numbered
    synsets: tuple[str, ...] = ()  # each class's WordNet id, if they are ImageNet's
    titles: tuple[str, ...] = ()  # shorter names to show, if the names are lists of synonyms

    @classmethod
    def numbered(cls, count: int) -> "Labels":
        """Labels for a model whose classes have no names: "class 0", "class 1" and so on."""
        return cls(tuple(f"class {index}" for index in range(count)), "")

    def __len__(self) -> int:
        return len(self.names)

    def title(self, index: int) -> str:
        """The name to show for a class."""
        return (self.titles or self.names)[index]

    @property
    def summary(self) -> str:
        """The first few classes as they were read, so that a user can see a file that was misread."""
        return listed((f"{index}: {self.title(index)}" for index in range(len(self))), 5)

    def same_class(self, other: "Labels", index: int) -> int | None:
        """The class here that is `other`'s class `index`; None if there is none, or if its name could mean several."""
        if self.synsets and other.synsets:
            return self.synsets.index(other.synsets[index]) if other.synsets[index] in self.synsets else None
        name = other.names[index]
        return self.names.index(name) if self.names.count(name) == other.names.count(name) == 1 else None

    def index(self, wanted: int | str) -> int:
        """Finds the class that a user means by an index, a name, a synonym or a synset id.

        `index:7` and `label:7` settle what a number means. Raises InputError unless exactly one class fits.
        """
        text = str(wanted).strip()
        if text.startswith("label:"):
            return self._named(text.removeprefix("label:"))
        number = re.fullmatch(r"(index:)?(-?\d{1,9})", text)
        if not number:
            return self._named(text)
        index = int(number[2])
        if isinstance(wanted, str) and text in self.names and self.names.index(text) != index:
            if not 0 <= index < len(self):
                return self._named(text)
            raise InputError(f"{text} is both an index and another class's label. Write index:{text} or label:{text}.")
        if not 0 <= index < len(self):
            raise InputError(f"There is no class {index}: this model's classes are 0 to {len(self) - 1}.")
        return index

    def _named(self, name: str) -> int:
        """The class with this id or name. An exact match comes first, then a title in any case, then a synonym."""
        if name in self.synsets:
            return self.synsets.index(name)
        exact = [index for index, known in enumerate(self.names) if known == name]
        found = exact or self._by_title.get(_folded(name)) or self._by_synonym.get(_folded(name))
        if not found:
            unnamed = f" This model has no labels; give {option('labels')}."
            hint = suggestion(name, self._by_synonym) if self.source else unnamed
            raise InputError(f"No class is called {name!r}.{hint}")
        if len(found) > 1:
            choices = listed(f"{index} ({self.names[index]})" for index in found)
            raise InputError(f"{name!r} names several classes: {choices}. Give the index.")
        return found[0]

    @cached_property
    def _by_title(self) -> dict[str, list[int]]:
        return _classes_by_spelling([{name, self.title(index)} for index, name in enumerate(self.names)])

    @cached_property
    def _by_synonym(self) -> dict[str, list[int]]:
        return _classes_by_spelling([set(name.split(",")) for name in self.names])


def _classes_by_spelling(spellings: list[set[str]]) -> dict[str, list[int]]:
    """A table from each folded spelling to the classes that have it, given each class's spellings."""
    table: dict[str, list[int]] = {}
    for index, names in enumerate(spellings):
        for name in {_folded(name) for name in names}:
            table.setdefault(name, []).append(index)
    return table


def _folded(name: str) -> str:
    """The name in a form that ignores case, outer spaces, and underscores in place of spaces."""
    return name.replace("_", " ").strip().casefold()
