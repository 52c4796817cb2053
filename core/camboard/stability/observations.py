"""What the experiments on a recipe or a script saw, before any judgement. `conclusion.conclude` judges it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from camboard.errors import InputError
from camboard.models.advice import Advice
from camboard.models.observer.log import SkippedKeys
from camboard.stability.findings import Factor, Kind
from camboard.stability.fixes.user_code import UserCode
from camboard.stability.spread import Spread
from camboard.util.text import listed

# What sets a case apart from the usual one of its kind, so that it needs other words or another fix.
Pattern = Literal[
    "usual",
    "between launches",  # it repeats within one process, and differs in the next
    "random setting",  # builds with equal weights still compute different things
    "a few versions",  # builds differ, but the same weights come again
    "partly random",  # builds' weights differ, but have much in common
    "as initialised",  # weights that no build draws anew are still those that an initialiser once drew
    "survives eval mode",
    "noise for a photo",  # a script gives its model random numbers, and no image
    "no step named",  # a script's input differs, and no transform can be blamed
    "own sampling",  # a script's own CAM code draws random samples
    "not seeded",  # a script's own code varies, and neither seeds nor the order of sets explain it
    "not located",  # the runs differ, but no factor did it alone
]


@dataclass(frozen=True)
class Symptom:
    """Something that moves the map or makes it wrong, and the place where it happens."""

    kind: Kind
    where: tuple[str, ...]
    evidence: str  # the experiment or the observation, in a sentence
    spread: Spread | None = None  # of the maps when this alone varies
    pattern: Pattern = "usual"
    proved: bool = True  # its factor moved the map while the others were held; otherwise it was only observed
    lines: tuple[str, ...] = ()  # of a script, as file:line
    facts: Mapping[str, str] = field(default_factory=dict)  # for the braces in a fix or a sentence
    generators: tuple[str, ...] = ()  # the random generators that a script's own code draws from


@dataclass(frozen=True)
class FactorResult:
    """What came of checking one factor."""

    symptom: Symptom | None = None  # set if the factor moves the map
    spread: Spread | None = None  # of the maps when it alone varies, where maps were measured
    harmless_differences: Sequence[str] = ()  # the places that differed between runs to no effect
    remark: str = ""  # what to say of it when there is no spread to give
    tested: bool = True
    isolated: bool = True  # False if an earlier factor that could not be held would hide this one


@dataclass(frozen=True)
class Difference:
    """How far apart the runs came out when nothing was held."""

    size: float
    beyond_rounding: bool
    description: str


@dataclass(frozen=True)
class Observations:
    """All that a diagnosis has seen. Recipes and scripts collect it in their own ways."""

    name: str
    subject: str  # what changes or repeats, to begin a sentence: "The heatmap"
    stable_sentence: str  # the verdict if nothing is found, with `{same}` for how alike the runs were
    difference: Difference
    factors: Mapping[Factor, FactorResult]
    faults: Sequence[Symptom]  # those that repeat exactly
    notes: Sequence[str]
    trains: bool  # whether each run trains the model
    advice: Advice
    root_name: str  # the place to name when no module can be named
    runs_to_suggest: int  # for a cause that strikes too rarely to be located
    layer_kinds: Mapping[str, str]  # each module's class, by its name
    weighted: Sequence[str]  # the modules that have weights, in the order in which they run
    in_eval_mode: bool  # whether the model as a whole is, whatever its parts are in
    skipped: Sequence[SkippedKeys]  # what each lenient loading of weights passed over
    code: UserCode  # to show the fixes in


def untrained_by_its_weights(where: tuple[str, ...], lines: tuple[str, ...] = ()) -> Symptom:
    """The symptom of a last layer whose weights show that it was never trained."""
    evidence = "Its weights still follow the random rule by which they were created, which training would have broken."
    return Symptom("untrained", where, evidence, pattern="as initialised", proved=False, lines=lines)


def changed_meanwhile(files: Iterable[Path]) -> InputError:
    """The error for a diagnosis whose runs were not all made from the same files."""
    names = listed(file.name for file in files)
    return InputError(f"{names} changed during the diagnosis, so its runs cannot be compared. Diagnose it again.")


def symptoms_of(factors: Mapping[Factor, FactorResult]) -> list[Symptom]:
    """One symptom for each factor that moves the map. An empty list means that no cause was found."""
    return [result.symptom for result in factors.values() if result.symptom]
