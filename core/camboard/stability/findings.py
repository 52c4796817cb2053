"""The parts of a diagnosis that its reader sees: each finding, and the status of each factor.

A factor is one of the five things that can differ between two runs. In stored files and in `Conclusion.stages` it
goes by the name "stage"; everywhere else in the code, a stage is a part of a network.
"""

from dataclasses import dataclass
from typing import Any, Literal

from camboard.stability.spread import Spread
from camboard.util.text import listed

Factor = Literal["weights", "input", "forward", "kernels", "method"]
# A cause is a factor. The other two kinds are faults that repeat exactly, and are reported as warnings.
Kind = Factor | Literal["untrained", "batch-statistics"]
Status = Literal["cause", "clear", "harmless", "untested"]

# Each factor's title, in the order in which they act in a run.
FACTORS: dict[Factor, str] = {
    "weights": "Building the model",
    "input": "Preprocessing",
    "forward": "The forward pass",
    "kernels": "Arithmetic order",
    "method": "The CAM method",
}


@dataclass(frozen=True)
class Finding:
    """One cause of a changing map, or one warning: where it is, how it was shown, and how to fix it."""

    kind: Kind
    where: tuple[str, ...]  # the modules or transforms at fault
    wording: str  # what is wrong, as part of a sentence, with `{where}` for their names
    fix: str  # code to copy
    evidence: str
    spread: Spread | None  # of the maps when this alone varies
    proved: bool  # by experiment; otherwise it was only observed
    lines: tuple[str, ...]  # the lines of a script that made them, as file:line

    @property
    def clause(self) -> str:
        """What is wrong and where, to follow "The map changes because"."""
        names = listed((f"module {name}" if name.isdecimal() else name for name in self.where), 3)
        return self.wording.format(where=names) + (f" ({listed(self.lines, 3)})" if self.lines else "")

    def as_json(self) -> dict[str, Any]:
        """The finding as it stands in diagnosis.json."""
        found = {"kind": self.kind, "where": [*self.where, *self.lines], "fix": self.fix, "evidence": self.evidence}
        shown = {"shown_by": "experiment" if self.proved else "observation"}
        return found | shown | ({"movement": vars(self.spread)} if self.spread else {})


@dataclass(frozen=True)
class FactorCheck:
    """Whether one factor is a cause, with a few words of detail. Reports store it."""

    stage: Factor
    status: Status
    detail: str
