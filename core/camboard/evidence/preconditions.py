"""What a verdict on a map presumes. Where one of these fails, the reader is told that, and gets no verdict."""

from camboard.data.prediction import NEAR_A_GUESS
from camboard.data.targets import ClassTarget
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.explainer import Explainer
from camboard.explain.result import ModelRun, untrained_notice

LEAST_PROBABILITY = 0.1  # below it, hiding pixels has almost nothing to take away
_LEAST_IN_A_PART = 0.25  # more, since the best of many parts is taken


def check_model(explainer: Explainer, run: ModelRun, name: str) -> None:
    """Raises InputError unless the model is trained, is the one that made the maps, and repeats."""
    if run.untrained_head:
        raise InputError(untrained_notice(name, run.untrained_head))
    if explainer.head_training == "unclear" and explainer.task in ("classification", "regression"):
        raise InputError(
            f"The weights of its last layer ({explainer.structure.last_layers[-1]}) cannot be told from random ones. "
            "It may be untrained, or have too few weights or too little training to tell, so its maps get no verdict. "
            "Its accuracy over a folder would show whether it has learnt."
        )
    if run.record.weights not in (None, explainer.model.weights_digest):
        raise InputError("Built again, it has other weights. Diagnose it first.")
    if not explainer.repeats():
        raise InputError("It answers differently on each run, which would pass for sensitivity. Diagnose it first.")


def is_by_log_odds(cell: Cell) -> bool:
    """Whether the class is one of few. Its probability then stays near 100% until nearly all of the image is hidden."""
    return isinstance(cell.target, ClassTarget) and cell.capture.prediction.has_few_classes


def why_unseen(cell: Cell, in_a_part: float) -> str | None:
    """Why no test can find what the target rests on; None if the model sees it.

    `in_a_part` is the highest probability that showing only a part of the image has brought about.
    """
    chance, prediction = cell.probability, cell.capture.prediction
    if chance is None:
        return None
    reading = f"“{cell.label}” here ({cell.reading})"
    if is_by_log_odds(cell) and prediction.is_exclusive:
        if cell.class_index != prediction.top_class:
            return (
                f"The model prefers another class to {reading}. With so few classes, hiding the one raises the other "
                "even where it is absent, so no test can tell."
            )
        is_guess = chance < 1 / len(prediction.logits) + NEAR_A_GUESS
        return f"The model only guesses {reading}, so no test can find what that rests on." if is_guess else None
    is_sigmoid = isinstance(cell.target, ClassTarget) and prediction.independent
    least = 0.5 if is_sigmoid else LEAST_PROBABILITY
    # A second object loses to the first in the whole image, but not by itself.
    if chance >= least or (isinstance(cell.target, ClassTarget) and in_a_part >= max(least, _LEAST_IN_A_PART)):
        return None
    return f"The model does not see {reading}, so no test can find what it rests on."
