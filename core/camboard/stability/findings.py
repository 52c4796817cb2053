"""What a diagnosis reports, and the words for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from camboard.stability.spread import Spread
from camboard.util.text import listed

Factor = Literal["weights", "input", "forward", "kernels", "method"]
Kind = Factor | Literal["untrained", "batch-statistics"]
Status = Literal["cause", "clear", "harmless", "untested"]

FACTORS: dict[Factor, str] = {
    "weights": "Building the model",
    "input": "Preprocessing",
    "forward": "The forward pass",
    "kernels": "Arithmetic order",
    "method": "The CAM method",
}
_CLAUSES: dict[Kind, str] = {
    "weights": "each build gives {where} different weights",
    "input": "{where} gave the model a different input each time",
    "forward": "{where} gave different outputs for the same input",
    "kernels": "the arithmetic is not repeatable ({where})",
    "method": "{where} draws random samples",
    "untrained": "a seed pins the weights of {where}, which nobody trained",
    "batch-statistics": "BatchNorm is in training mode ({where}), so it normalises with this one image's statistics",
}
_TORCH_FIXES: dict[Kind, str] = {
    "weights": 'model.load_state_dict(torch.load("trained.pt"), strict=True)  # must hold {where}\n'
    "# No such file? Train those layers, or keep the pretrained ones. A seed only hides the fault.",
    "input": "# Take the randomness out of {where}. For evaluation:\n"
    "preprocess = Compose([Resize((height, width)), ToTensor(), Normalize(mean, std)])",
    "forward": "model.eval()",
    "kernels": "torch.backends.cudnn.benchmark = False; torch.backends.cudnn.allow_tf32 = False\n"
    "torch.use_deterministic_algorithms(True)",
    "method": 'camboard.compare(image, models, methods=["{where}"], seed=0)  # or use gradcam++, which does not sample',
    "batch-statistics": "model.eval()",
}
_KERAS_FIXES: dict[Kind, str] = _TORCH_FIXES | {
    "weights": 'model.load_weights("trained.weights.h5")  # must hold {where}\n'
    "# No such file? Train those layers, or keep the pretrained ones. A seed only hides the fault.",
    "input": "# Take the randomness out of {where}. For evaluation:\n"
    'preprocess = lambda image: np.asarray(image.resize((width, height)), "float32")  # then your scaling',
    "forward": "x = layer(x)  # not layer(x, training=True), for {where}\n"
    "# In a layer of your own, draw random numbers only `if training:`.",
    "kernels": "tf.config.experimental.enable_op_determinism()",
    "batch-statistics": "x = base(x, training=False)  # for {where}",
}
GUARD_FIX = "# Eval mode does not stop {where}. Draw random numbers only `if self.training:`, as in\n"
GUARD_FIX += "x = F.dropout(x, p, training=self.training)  # and in `forward`, keep no state and make no layer"
SETTINGS_FIX = "# Weights do not explain it: {where} gets a random setting when it is made. Give it a constant."
LAUNCH_FIX = "# It differs only between launches: look for the order of a set or a folder, hash(), or the clock.\n"
LAUNCH_FIX += "names = sorted(names)"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    where: tuple[str, ...]
    fix: str
    evidence: str
    spread: Spread | None = None  # of the map, from this alone
    proved: bool = True  # by experiment; otherwise only observed
    lines: tuple[str, ...] = ()  # of a script, as file:line
    wording: str | None = None  # where the kind's usual clause would mislead

    @property
    def clause(self) -> str:
        clause = (self.wording or _CLAUSES[self.kind]).format(
            where=listed((f"module {n}" if n.isdecimal() else n for n in self.where), 3)
        )
        return clause + (f" ({listed(self.lines, 3)})" if self.lines else "")

    def as_json(self) -> dict[str, Any]:
        found = {"kind": self.kind, "where": [*self.where, *self.lines], "fix": self.fix, "evidence": self.evidence}
        shown = {"shown_by": "experiment" if self.proved else "observation"}
        return found | shown | ({"movement": vars(self.spread)} if self.spread else {})


@dataclass(frozen=True)
class FactorCheck:
    stage: Factor
    status: Status
    detail: str


def fix_for(kind: Kind, where: Sequence[str], framework: str, template: str | None = None) -> str:
    fixes = _KERAS_FIXES if framework == "keras" else _TORCH_FIXES
    return (template or fixes["weights" if kind == "untrained" else kind]).replace("{where}", listed(where, 3))


def trained_afresh(cause: Finding) -> Finding:
    fix = "# Train once and save the weights. Then load them wherever you draw a heatmap."
    return replace(
        cause, wording="each run trains {where} to different weights", fix=f"{fix}\n{cause.fix.splitlines()[0]}"
    )


def verdict(causes: Sequence[Finding], warnings: Sequence[Finding], stable: str, what: str = "The map") -> str:
    """One or two sentences. `stable` is the sentence for when there is nothing to report."""
    faults = ", and ".join(warning.clause for warning in warnings)
    if causes:
        because = f"{what} changes because {', and because '.join(cause.clause for cause in causes)}."
        return because + (f" Also, {faults}." if warnings else "")
    return f"{what} repeats, but it is wrong: {faults}." if warnings else stable
