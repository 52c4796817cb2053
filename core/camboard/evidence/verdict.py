"""Judges one map by its measurements. A check passes, fails or is unsure, and a map that passes all is endorsed.

A similarity here is the correlation between a map and the same map made again after some change: 1 is identical.
"""

from dataclasses import dataclass
from typing import Literal

from camboard.evidence.faithfulness import Faithfulness
from camboard.evidence.preconditions import why_unseen
from camboard.explain.cell import Cell

Mark = Literal["pass", "fail", "unsure"]
Verdict = Literal["endorsed", "cannot tell", "fails"]
VERDICTS: tuple[Verdict, ...] = ("endorsed", "cannot tell", "fails")  # from best to worst

CLEAR_LEAD = 0.05  # in faithfulness or ROAD, either way
LEAD_OVER_CENTRE = 0.01  # smaller, since a good map of a centred subject is much like the blob
UNCHANGED = 0.8  # the similarity above which a map has not responded to random weights or another class
FRAGILE = 0.7  # the similarity below which it has responded to a change that should not matter

# What a sentence calls each of the changes in sensitivity.py.
_CHANGES = {
    "JPEG": "saving as JPEG",
    "noise": "faint noise",
    "shift": "a small shift",
    "flip": "mirroring the image",
    "resize filter": "another resize filter",
}


@dataclass(frozen=True)
class Check:
    """The outcome of one test of one map. `value` is the lead, similarity or probability that it was judged by."""

    mark: Mark
    value: float
    doubt: str  # what to say unless it passes; empty if another check says it


@dataclass(frozen=True, eq=False)
class CellEvidence:
    """The outcome of every test for one cell's map. It is endorsed if it has no `flags`."""

    cell: Cell
    faithfulness: Faithfulness
    random: Faithfulness  # what random maps achieve for the same model and class
    centre: Faithfulness  # likewise for a centred blob
    luck: float  # the standard deviation of the random maps' scores
    road: float  # how much more it costs to impute its hottest pixels than its coldest
    randomised: dict[str, float]  # the similarity after shuffling the head, then each stage too, from the top down
    other_class: float | None  # the similarity to the map of the least likely class; None unless it is a classifier's
    sensitivity: dict[str, float]  # the similarity after each small change to the image
    in_a_part: float = 0.0  # the class's highest probability in a part that this or another of its maps picks out
    hides_weights: bool = False  # its model is exported or quantised

    def __repr__(self) -> str:
        return f"<CellEvidence for {self.cell.title}: {self.sentence}>"

    @property
    def margin(self) -> float:
        """The map's lead: by how much its faithfulness beats the better of a random map and a centred blob."""
        return self.faithfulness.score - max(self.random.score, self.centre.score)

    @property
    def sees_class(self) -> bool:
        """Whether the model finds the class in the image or a part. It is true of a target without a probability."""
        return why_unseen(self.cell, self.in_a_part) is None

    @property
    def checks(self) -> dict[str, Check]:
        """Each check that applies to this map, by its name."""
        checks = self._pixel_checks()
        if unseen := why_unseen(self.cell, self.in_a_part):
            checks = {name: Check("unsure", check.value, "") for name, check in checks.items()}
            checks = {"seen": Check("unsure", self.cell.probability or 0, unseen)} | checks
        if self.randomised:
            last = list(self.randomised.values())[-1]
            similarity = f"similarity {last:.2f}"
            doubt = f"It stays the same with random weights ({similarity}), so it shows the image, not the model."
            checks["randomised"] = Check("fail" if last > UNCHANGED else "pass", last, doubt)
        if self.hides_weights:
            doubt = "The model's weights cannot be read or shuffled, so nothing shows that the map rests on training."
            checks["weights"] = Check("unsure", 0, doubt)
        if (other := self.other_class) is not None:
            doubt = f"It ignores the class: the least likely one gives the same map (similarity {other:.2f})."
            checks["other_class"] = Check("fail" if other > UNCHANGED else "pass", other, doubt)
        change, lowest = min(self.sensitivity.items(), key=lambda item: item[1])
        doubt = f"It is fragile: {_CHANGES[change]} changes it (similarity {lowest:.2f})."
        return checks | {"steadiness": Check("fail" if lowest < FRAGILE else "pass", lowest, doubt)}

    def _pixel_checks(self) -> dict[str, Check]:
        """The checks that hide pixels. A lead that is too small either way settles nothing."""
        score, checks = self.faithfulness.score, {}
        baselines = {
            "random": ("a random map", self.random.score, max(CLEAR_LEAD, self.luck)),
            "centre": ("a blob in the image's centre", self.centre.score, LEAD_OVER_CENTRE),
        }
        for name, (what, baseline, needed) in baselines.items():
            mark, numbers = _mark(score - baseline, needed), f"(faithfulness {score:z.2f} against {baseline:z.2f})"
            close = f"It is too close to {what} {numbers}: a lead of {needed:.2f} would be clear."
            doubt = f"It is worse than {what} {numbers}." if mark == "fail" else close
            checks[name] = Check(mark, score - baseline, doubt)
        mark = _mark(self.road, CLEAR_LEAD)
        more = "less" if mark == "fail" else "hardly more"
        doubt = f"Its hot pixels matter {more} than its cold ones (ROAD {self.road:z.2f})."
        return checks | {"road": Check(mark, self.road, doubt)}

    @property
    def verdict(self) -> Verdict:
        """Whether the map is endorsed, fails a check, or cannot be judged."""
        marks = {check.mark for check in self.checks.values()}
        if "fail" in marks and self.sees_class:
            return "fails"
        return "endorsed" if marks == {"pass"} else "cannot tell"

    @property
    def flags(self) -> list[str]:
        """A sentence for each doubt about the map, the gravest first. It is empty if the map is endorsed."""
        doubtful = [check for check in self.checks.values() if check.mark != "pass" and check.doubt]
        return [check.doubt for check in sorted(doubtful, key=lambda check: self.sees_class and check.mark != "fail")]

    @property
    def sentence(self) -> str:
        """The verdict on the map with its reasons."""
        left_out = " The check against another class needs a classifier." if self.other_class is None else ""
        return f"{self.verdict.capitalize()}. {' '.join(self.flags) or 'It passes every check.'}{left_out}"


def _mark(lead: float, needed: float) -> Mark:
    if lead >= needed:
        return "pass"
    return "fail" if lead <= -CLEAR_LEAD else "unsure"
