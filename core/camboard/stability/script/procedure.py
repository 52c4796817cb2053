"""The steps of a script's diagnosis: launch it, compare the launches, then hold what differed and launch it again."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from camboard.errors import InputError
from camboard.models.observer.log import MOST_IMAGES, Log, ReplayPlan
from camboard.stability.conclusion import Conclusion, conclude
from camboard.stability.findings import Factor
from camboard.stability.observations import Difference, FactorResult, Observations, Symptom, symptoms_of
from camboard.stability.script.divergence import (
    Divergence,
    divergences,
    output_gap,
    pictures_differ,
    relevant_events,
    symptom_at,
)
from camboard.stability.script.experiments import Proof, UnseededLaunch, check_untrained, prove
from camboard.stability.script.launches import Launcher
from camboard.stability.spread import ROUNDING
from camboard.util.progress import Progress, silent
from camboard.util.text import listed

MOST_RUNS = 32
_RUNS_FOR_RARE_CAUSES = 16
_SEEN = {
    "weights": "Their weights differed between launches.",
    "input": "The model's input differed between launches.",
    "forward": "Given the same input and weights, the output differed between launches.",
}
_HELD = {"weights": "these weights replayed", "input": "the input replayed", "forward": "the pass seeded"}


def diagnose_script(
    script: Path,
    arguments: Sequence[str] = (),
    runs: int = 3,
    timeout: float = 120,
    experiments: bool = True,
    progress: Progress = silent,
) -> Conclusion:
    """Diagnoses a script as it stands. It really runs: `runs` times, and with `experiments` up to ten times more."""
    if not script.is_file():
        raise InputError(f"There is no script {str(script)!r}.")
    if not 2 <= runs <= MOST_RUNS:
        raise InputError(f"A script is diagnosed in 2 to {MOST_RUNS} runs, not {runs}.")
    launch = Launcher(script, arguments, timeout, runs, progress)
    first, *others = (launch(ReplayPlan()) for _ in range(runs))
    gap = max(output_gap(first, other) for other in others)
    found = [divergence for other in others for divergence in divergences(first, other)]
    proof = prove(found, gap, launch) if experiments and found else Proof(found)

    factors: dict[Factor, FactorResult] = {
        "weights": _factor_result("weights", proof, first),
        "input": _factor_result("input", proof, first),
        "forward": _factor_result("forward", proof, first),
        "kernels": FactorResult(remark="the same", isolated=False),
        "method": FactorResult(remark="the script's own", tested=False, isolated=False),
    }
    if not symptoms_of(factors) and any(pictures_differ(first, other) for other in others):
        evidence = "Every model call repeated, yet the pictures that the script shows or saves differed."
        sampling = Symptom("method", ("the code after the model",), evidence, pattern="own sampling", proved=False)
        factors["method"] = FactorResult(sampling)

    differing = {divergence.factor for divergence in proof.divergences}
    look_for_seeds = experiments and not first.trained and "weights" not in differing
    unseeded = check_untrained(first, differing, launch) if look_for_seeds else UnseededLaunch()
    seen = Observations(
        name=script.name,
        subject="The script's result",
        stable_sentence=f"The script is stable: its model calls came out {{same}} in {runs} launches.",
        difference=Difference(gap, gap > ROUNDING, f"{gap:.0e}"),
        factors=factors,
        faults=[fault for fault in (_batch_statistics(first), unseeded.symptom) if fault],
        notes=_notes(first, list(factors.values()), unseeded),
        trains=first.trained,
        advice=first.advice,
        root_name=script.name,
        runs_to_suggest=_RUNS_FOR_RARE_CAUSES,
    )
    return conclude(seen)


def _factor_result(factor: Factor, proof: Proof, log: Log) -> FactorResult:
    """What the launches show of one of the three factors that can be seen in a log."""
    # Weights and inputs are compared directly. A pass can be judged only once those are the same.
    nothing = FactorResult(remark="the same", isolated=factor != "forward")
    if not (own := [divergence for divergence in proof.divergences if divergence.factor == factor]):
        return nothing
    moves_output = proof.moves_output.get(factor)
    symptom = symptom_at(own, factor, _SEEN[factor], proved=bool(moves_output))
    if moves_output is False:
        return replace(nothing, harmless_differences=symptom.where)
    if moves_output:
        others = " and the other causes held" if len(proof.moves_output) > 1 else ""
        shown = f"With {_HELD[factor]}{others}, two more launches gave the same output; without, they did not."
        symptom = replace(symptom, evidence=f"{symptom.evidence} {shown}")
    return replace(nothing, symptom=_with_pattern(symptom, own, log))


def _with_pattern(symptom: Symptom, own: Sequence[Divergence], log: Log) -> Symptom:
    """Recognises the cases that need other words or another fix than is usual for their factor."""
    first_image = next(at for at, event in relevant_events(log).items() if event.image)
    if symptom.kind == "forward" and not any(divergence.event.training for divergence in own):
        return replace(symptom, pattern="survives eval mode")
    if symptom.kind == "input" and all(divergence.event.placeholder for divergence in own):
        return replace(symptom, pattern="noise for a photo")
    if symptom.kind == "input" and all(divergence.position > first_image for divergence in own):
        # The image itself arrived intact, so the later ones are a method's noisy copies of it.
        return replace(symptom, kind="method", pattern="own sampling")
    return symptom


def _batch_statistics(log: Log) -> Symptom | None:
    """Finds BatchNorm in training mode. Only a module's last call counts: earlier ones may train or recalibrate it."""
    last = {event.module: (at, event) for at, event in relevant_events(log).items()}
    found = [
        Divergence("forward", at, event, event.module, event.made_at)
        for at, event in last.values()
        if event.batch_statistics
    ]
    return symptom_at(found, "batch-statistics", "These modules ran in training mode.", proved=False) if found else None


def _notes(log: Log, results: Sequence[FactorResult], unseeded: UnseededLaunch) -> list[str]:
    """What differed harmlessly, and what the diagnosis could not test."""
    harmless = [result.harmless_differences for result in results if result.harmless_differences]
    notes = [*(f"{listed(places)} differed, to no effect on the output." for places in harmless), *unseeded.notes]
    if log.cut_short:
        notes.append(f"Of its many model calls, only the first {MOST_IMAGES - 1} and the last were compared.")
    return [*notes, "The model's outputs were compared, not the heatmap. To measure the map, diagnose a recipe."]
