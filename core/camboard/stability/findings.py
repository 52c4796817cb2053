"""The parts of a diagnosis that its reader sees: each finding, and the status of each factor.

A factor is one of the things that can differ between two runs. In stored files and in `Conclusion.stages` it
goes by the name "stage"; everywhere else in the code, a stage is a part of a network.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

from camboard.stability.spread import Spread
from camboard.util.text import without_folders

Factor = Literal["weights", "input", "forward", "kernels", "target", "method"]
# A cause is a factor. The other two kinds are faults that repeat exactly, and are reported as warnings.
Kind = Factor | Literal["untrained", "batch-statistics"]
Status = Literal["cause", "fault", "clear", "harmless", "untested"]
_SECRET = re.compile(r"""(?i)((?:token|key|password|secret)\s*=\s*)(["']).*?\2""")

# Each factor's title, in the order in which they act in a run.
FACTORS: dict[Factor, str] = {
    "weights": "The model's weights",
    "input": "Preparing the image",
    "forward": "Running the model",
    "kernels": "Rounding",
    "target": "The class explained",  # only in a script's diagnosis
    "method": "Making the heatmap",
}


@dataclass(frozen=True)
class Finding:
    """One cause of a changing map, or one warning: where it is, how it was shown, and how to fix it."""

    kind: Kind
    where: tuple[str, ...]  # the modules or transforms at fault
    what: str  # what is wrong and where, in a plain sentence
    why: str  # why that moves the map, or makes it wrong
    advice: str  # what to do, in words
    fix: str  # code to copy
    evidence: str
    spread: Spread | None  # of the maps when this alone varies
    proved: bool  # by experiment; otherwise it was only observed
    lines: tuple[str, ...]  # the lines of a script that made them, as file:line

    @property
    def shared_fix(self) -> str:
        """The fix for a file that others may get, without the folders and access tokens in the lines that it quotes."""
        shared = _SECRET.sub(r"\1...", without_folders(self.fix))
        return (
            shared
            if shared == self.fix
            else f"# Folders or tokens are left out here. Keep yours as they are.\n{shared}"
        )

    def as_json(self) -> dict[str, Any]:
        """The finding as it stands in diagnosis.json."""
        found = {"kind": self.kind, "where": [*self.where, *self.lines], "fix": self.shared_fix}
        found |= {"evidence": self.evidence}
        found |= {"what": self.what, "why": self.why, "advice": self.advice}
        shown = {"shown_by": "experiment" if self.proved else "observation"}
        return found | shown | ({"movement": vars(self.spread)} if self.spread else {})


@dataclass(frozen=True)
class FactorCheck:
    """Whether one factor is a cause, or has a fault that repeats, with a few words of detail. Reports store it."""

    stage: Factor
    status: Status
    detail: str
