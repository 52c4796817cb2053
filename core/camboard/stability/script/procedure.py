"""The steps of a script's diagnosis: launch it, compare the launches, then hold what differed and launch it again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from camboard.errors import InputError
from camboard.models.observer.log import MOST_IMAGES, Log, ReplayPlan
from camboard.stability.conclusion import conclude
from camboard.stability.findings import Factor
from camboard.stability.fixes.reading import sources_of
from camboard.stability.fixes.user_code import UserCode
from camboard.stability.observations import (
    Difference,
    FactorResult,
    Observations,
    Symptom,
    symptoms_of,
    untrained_by_its_weights,
)
from camboard.stability.script.diagnosis import ScriptDiagnosis, launch_pictures
from camboard.stability.script.divergence import (
    BEFORE_THE_MODEL,
    Divergence,
    divergences,
    output_gap,
    relevant_events,
    symptom_at,
)
from camboard.stability.script.experiments import Proof, UnseededLaunch, check_untrained, prove
from camboard.stability.script.launches import Launcher
from camboard.stability.script.own_code import check_own_code, targets_of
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
) -> ScriptDiagnosis:
    """Diagnoses a script or a notebook. It really runs: `runs` times, and with `experiments` up to 13 times more."""
    if not script.is_file():
        raise InputError(f"There is no script {str(script)!r}.")
    if not 2 <= runs <= MOST_RUNS:
        raise InputError(f"A script is diagnosed in 2 to {MOST_RUNS} runs, not {runs}.")
    launch = Launcher(script, arguments, timeout, runs, progress)
    try:
        return _diagnose(script, launch, runs, experiments)
    finally:  # An edit would pass for a cause, or be the reason for an error.
        launch.check_unchanged()


def _diagnose(script: Path, launch: Launcher, runs: int, experiments: bool) -> ScriptDiagnosis:
    first, *others = (launch(ReplayPlan()) for _ in range(runs))
    code = UserCode(sources_of(script, *first.sources), first.model_variable)
    gap = max(output_gap(first, other) for other in others)
    found = [divergence for other in others for divergence in divergences(first, other)]
    proof = prove(found, gap, launch) if experiments and found else Proof(found)

    factors: dict[Factor, FactorResult] = {
        "weights": _factor_result("weights", proof, first),
        "input": _factor_result("input", proof, first),
        "forward": _factor_result("forward", proof, first),
        "kernels": FactorResult(remark="the same", isolated=False),
    }
    # The script's own code can be judged only on launches whose models agreed.
    alike = [first, *others] if gap <= ROUNDING else proof.agreeing
    plan = ReplayPlan() if gap <= ROUNDING or not alike else alike[0].plan
    own = check_own_code(alike, plan, code, launch if experiments else None) if alike else None
    factors |= _own_code_results(own, first, judged=bool(alike))
    if (sampling := factors["input"].symptom) and sampling.kind == "method":
        factors |= {"input": FactorResult(remark="the first image is the same"), "method": FactorResult(sampling)}

    differing = {divergence.factor for divergence in proof.divergences}
    look_for_seeds = experiments and not first.trained and "weights" not in differing
    unseeded = check_untrained(first, differing, launch) if look_for_seeds else UnseededLaunch()
    untrained = unseeded.symptom or _untrained_head(first, proof)
    faults = [_batch_statistics(first), untrained]
    calls = list(relevant_events(first).values())
    seen = Observations(
        name=script.name,
        subject="The heatmap" if first.outputs or targets_of(first) else "The model's output",
        stable_sentence=_stable_sentence([first, *others]),
        difference=Difference(gap, gap > ROUNDING, f"{gap:.0e}"),
        factors=factors,
        faults=[fault for fault in faults if fault],
        notes=[*_file_notes(first, others, factors), *_notes(first, list(factors.values()), unseeded, experiments)],
        trains=first.trained,
        advice=first.advice,
        root_name=script.name,
        runs_to_suggest=_RUNS_FOR_RARE_CAUSES,
        layer_kinds={event.module: event.kind for event in calls if event.kind},
        weighted=list(dict.fromkeys(event.module for event in calls if event.weights)),
        in_eval_mode=not next(event for event in reversed(calls) if event.image).training,
        skipped=first.skipped,
        code=code,
    )
    return ScriptDiagnosis(**vars(conclude(seen)), pictures=launch_pictures([first, *others]))


def _stable_sentence(logs: Sequence[Log]) -> str:
    log, runs = logs[0], len(logs)
    ours_and_theirs = ([step for event in one.events for step in event.steps] for one in logs[:2])
    pairs = zip(*ours_and_theirs, strict=False)
    if lucky := [f"{ours.module} at {ours.made_at}" for ours, theirs in pairs if ours.step_seed != theirs.step_seed]:
        return (
            f"The {runs} launches came out {{same}}, but perhaps by luck: {listed(dict.fromkeys(lucky), 3)} changes an "
            "image only now and then, and has no seed. Take it out of the steps for the heatmap's image."
        )
    if any(np.ptp(output.picture) for output in log.outputs):
        seen = listed(dict.fromkeys(output.source for output in log.outputs), 3).replace("{", "{{").replace("}", "}}")
        compared = f"the model's output and the pictures from {seen}"
        return f"The heatmap is stable: {compared} came out {{same}} in {runs} launches."
    repeats = f"The model's output came out {{same}} in {runs} launches"
    if log.outputs:
        return (
            f"{repeats}, but the heatmap is blank or not a number, and so shows nothing. That happens when no place "
            "counts for the class, and cam / cam.max() divides by zero."
        )
    return (
        f"{repeats}, but no heatmap was seen, so camboard cannot say whether that repeats. Have the script show or "
        "save its heatmap, and diagnose it again."
    )


def _own_code_results(symptom: Symptom | None, log: Log, judged: bool) -> dict[Factor, FactorResult]:
    """What is known of the class and of the heatmap code. They were `judged` if two launches' models agreed."""
    seen = {"target": bool(targets_of(log)), "method": bool(log.outputs)}
    unseen = {"target": "no gradient of one class was seen", "method": "no heatmap was seen"}
    results: dict[Factor, FactorResult] = {}
    for factor in ("target", "method"):
        if symptom and symptom.kind == factor:
            results[factor] = FactorResult(symptom)
        elif not seen[factor]:
            results[factor] = FactorResult(remark=unseen[factor], tested=False)
        elif not judged or (symptom and symptom.kind == "target"):
            results[factor] = FactorResult(remark="hidden behind an earlier cause", tested=False)
        else:
            results[factor] = FactorResult(remark="the same")
    return results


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
    if symptom.kind == "weights":
        return symptom
    first_image = next(at for at, event in relevant_events(log).items() if event.image)
    told_to_train = [event.called_at for event in relevant_events(log).values() if event.training and event.called_at]
    if symptom.kind == "forward" and told_to_train and not log.advice.has_eval_method:
        return replace(symptom, lines=tuple(dict.fromkeys(told_to_train)))
    if symptom.kind == "forward" and not any(divergence.event.training for divergence in own):
        return replace(symptom, pattern="survives eval mode")
    if symptom.kind == "input" and all(divergence.event.placeholder for divergence in own):
        return replace(symptom, pattern="noise for a photo")
    if symptom.kind == "input" and all(divergence.position > first_image for divergence in own):
        # The image itself arrived intact, so the later ones are a method's noisy copies of it.
        generators = tuple(log.generators or log.generators_ever)
        return replace(symptom, kind="method", pattern="own sampling", generators=generators)
    if symptom.kind == "input" and all(divergence.place == BEFORE_THE_MODEL for divergence in own):
        return replace(symptom, pattern="no step named", generators=tuple(log.generators_ever))
    height, width = map(str, log.input_size or ("height", "width"))
    return replace(symptom, facts={"height": height, "width": width})


def _untrained_head(log: Log, proof: Proof) -> Symptom | None:
    """Finds a last layer that is the same in every launch and yet untrained, as one from a checkpoint can be."""
    weighted = [event for event in relevant_events(log).values() if event.as_initialised is not None]
    if not weighted or not weighted[-1].as_initialised:
        return None
    if any((one.factor, one.place) == ("weights", weighted[-1].module) for one in proof.divergences):
        return None
    return untrained_by_its_weights((weighted[-1].module,), tuple(filter(None, [weighted[-1].made_at])))


def _batch_statistics(log: Log) -> Symptom | None:
    """Finds BatchNorm in training mode. Only a module's last call counts: earlier ones may train or recalibrate it."""
    last = {event.module: (at, event) for at, event in relevant_events(log).items()}.values()
    found = [Divergence("forward", at, one, one.module, one.made_at) for at, one in last if one.batch_statistics]
    return symptom_at(found, "batch-statistics", "These modules ran in training mode.", proved=False) if found else None


def _file_notes(first: Log, others: Sequence[Log], factors: Mapping[Factor, FactorResult]) -> list[str]:
    """A note on files that differed between launches but are no pictures. It is left out once a cause is found."""
    files = first.unread_files
    changed = [name for name in files if any(log.unread_files.get(name) != files[name] for log in others)]
    if not changed or symptoms_of(factors):
        return []
    note = f"{listed(changed)} differed between launches, and could not be read as a picture."
    return [f"{note} If that is your heatmap, it changes."]


def _notes(log: Log, results: Sequence[FactorResult], unseeded: UnseededLaunch, experiments: bool) -> list[str]:
    """What differed harmlessly, and what the diagnosis could not test."""
    harmless = [result.harmless_differences for result in results if result.harmless_differences]
    notes = [*(f"{listed(places)} differed, to no effect on the output." for places in harmless), *unseeded.notes]
    if log.cut_short:
        notes.append(f"Of its many model calls, only the first {MOST_IMAGES - 1} and the last were compared.")
    if not experiments:
        notes.append("Without the experiments, only the last layer was checked for untrained weights.")
    return notes
