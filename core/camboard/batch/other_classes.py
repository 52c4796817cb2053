"""The maps that a batch needs beside those of its rows.

Each model is shown and scored on its own answer. But agreement needs a class that all explain, and a mistake is shown
with the maps of both the answer and the true class. Those are made only where models err or differ.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from camboard.batch.image_set import ImageLabel
from camboard.data.targets import ClassTarget
from camboard.explain.cell import Cell
from camboard.explain.choices import TargetChooser
from camboard.explain.explainer import Explainer
from camboard.explain.model_cells import explain_images
from camboard.explain.study import Question


class OtherClasses:
    """Call `plan` for each image, and then `explain` for each model. `cells` are those of the rows."""

    def __init__(self, question: Question, cells: Mapping[Explainer, Sequence[Cell]]) -> None:
        self.question, self._cells = question, cells
        self._wanted: dict[Explainer, set[int]] = {}
        self._common: dict[Explainer, int] = {}
        self._made: dict[tuple[Explainer, int | None, str, str], Cell] = {}

    def plan(self, label: ImageLabel, explainers: Sequence[Explainer], notices: list[str]) -> None:
        """Notes the further classes that each classifier must explain in one image."""
        classifiers = [one for one in explainers if isinstance(self._cells[one][0].target, ClassTarget)]
        answers = {one: (one.prediction.top_class, label.index_in(one.labels)) for one in classifiers}
        is_shown = len({one.labels.title(top) for one, (top, _) in answers.items()}) > 1
        is_shown |= any(true not in (None, top) for top, true in answers.values())
        chooser = TargetChooser(self.question, notices)
        for explainer, (top, true) in answers.items():
            wanted = {top, top if true is None else true} if is_shown else set()
            if not self.question.asked:
                [target] = chooser.targets(explainer)
                chooser.model_worked(explainer)
                self._common[explainer] = target.index if isinstance(target, ClassTarget) else top
                wanted.add(self._common[explainer])
            self._wanted[explainer] = wanted - {self._cells[explainer][0].class_index}

    def explain(self, explainers: Sequence[Explainer]) -> None:
        """Makes the maps that were planned for one model's images."""
        if own := [explainer for explainer in explainers if self._wanted.get(explainer)]:
            questions = (replace(self.question, classes=tuple(sorted(self._wanted[one])), like=()) for one in own)
            for at, cell in explain_images(own, [TargetChooser(one, []) for one in questions], self.question):
                self._made[own[at], cell.class_index, cell.layer, cell.method] = cell

    def made(self, explainer: Explainer, like: Cell, index: int | None) -> Cell | None:
        """The map of this class, at a row's layer and by its method. Only the first class's rows have any."""
        return None if like.class_slot else self._made.get((explainer, index, like.layer, like.method))

    def for_agreement(self, explainer: Explainer, cell: Cell) -> Cell:
        """The map to set against the other models' in place of this one: that of the first model's answer."""
        return self.made(explainer, cell, self._common.get(explainer)) or cell
