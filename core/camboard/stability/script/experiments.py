"""Further launches of a script: with what differed held, to prove a cause, and with its seeds ignored."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from camboard.errors import InputError
from camboard.models.observer.log import Log, ReplayPlan
from camboard.stability.findings import Factor
from camboard.stability.observations import Symptom
from camboard.stability.script.divergence import Divergence, divergences, output_gap, symptom_at
from camboard.stability.script.launches import Launcher
from camboard.stability.script.own_code import SEEDED_LAUNCHES
from camboard.stability.spread import ROUNDING
from camboard.util.text import listed

_ROUNDS = 3
# Two launches per round, one for each of the three factors that can be held, one with the seeds ignored, and the rest.
MOST_EXPERIMENTS = 2 * _ROUNDS + 3 + 1 + SEEDED_LAUNCHES


@dataclass(frozen=True)
class Proof:
    """Where the launches differ, and what holding those places has shown."""

    divergences: Sequence[Divergence]  # including those that showed only once an earlier one was held
    # Whether each factor alone moves the output. Empty if that was not tried, or if no two launches would agree.
    moves_output: Mapping[Factor, bool] = field(default_factory=dict)
    agreeing: Sequence[Log] = ()  # two launches with all that held, if their models agreed


@dataclass(frozen=True)
class UnseededLaunch:
    """What came of launching the script once more with its own seeds ignored."""

    symptom: Symptom | None = None  # set if a seed pins weights that nobody trained
    notes: tuple[str, ...] = ()


def prove(seen: Sequence[Divergence], natural_gap: float, launch: Launcher) -> Proof:
    """Holds all that differed until two launches agree, and then frees one factor at a time.

    `natural_gap` is how far apart the outputs of the plain launches were.
    """
    found = list(seen)
    for _ in range(_ROUNDS):
        factors = {divergence.factor for divergence in found}
        to_record = ReplayPlan(
            weights=dict.fromkeys(one.event.serial for one in found if one.factor == "weights"),
            inputs=dict.fromkeys(one.event.serial for one in found if one.factor == "input"),
        )
        recorded = launch(_holding(factors, to_record))
        replayed = launch(recorded.plan)
        if output_gap(recorded, replayed) <= ROUNDING:
            if len(factors) == 1:  # the plain launches were the experiment with this factor free
                return Proof(found, dict.fromkeys(factors, natural_gap > ROUNDING), (recorded, replayed))
            freed = {factor: launch(_holding(factors - {factor}, recorded.plan)) for factor in sorted(factors)}
            moves_output = {factor: output_gap(recorded, log) > ROUNDING for factor, log in freed.items()}
            return Proof(found, moves_output, (recorded, replayed))
        if not (hidden := [divergence for divergence in divergences(recorded, replayed) if divergence not in found]):
            break
        found += hidden
    return Proof(found)


def check_untrained(first: Log, known: Collection[Factor], launch: Launcher) -> UnseededLaunch:
    """Looks for what only a seed keeps the same. `known` are the factors that differ between launches anyway."""
    try:
        unseeded = launch(ReplayPlan(ignore_seeds=True))
    except InputError:
        note = "Seeded but untrained weights were not looked for: the script fails without its own seeds."
        return UnseededLaunch(notes=(note,))
    found = divergences(first, unseeded) if output_gap(first, unseeded) > ROUNDING else []
    random = dict.fromkeys(one.place for one in found if one.factor != "weights" and one.factor not in known)
    notes = (f"Only a seed keeps the launches alike: {listed(random)} would vary without it.",) if random else ()
    if not (weights := [divergence for divergence in found if divergence.factor == "weights"]):
        return UnseededLaunch(notes=notes)
    evidence = "Launched with the script's seeds ignored, these weights came out different, and so did the output."
    return UnseededLaunch(symptom_at(weights, "untrained", evidence, proved=True), notes)


def _holding(factors: Collection[Factor], plan: ReplayPlan) -> ReplayPlan:
    """The part of a plan that holds these factors."""
    return ReplayPlan(
        weights=plan.weights if "weights" in factors else {},
        inputs=plan.inputs if "input" in factors else {},
        forward="forward" in factors,
    )
