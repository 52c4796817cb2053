"""Says and shows what a search for shortcuts proved, or what it looked for in vain."""

import base64
from collections.abc import Iterator, Mapping, Sequence

from camboard.batch.dataset import Dataset
from camboard.batch.shortcuts.results import LEAST_EFFECT, Experiment, Search, Trial, TriedSuspect
from camboard.batch.shortcuts.suspects import LOOKS
from camboard.options import option
from camboard.report.blocks import Block, Grid, Row, Table, Tile, heading
from camboard.report.sections.tiles import tiled
from camboard.util.text import listed

_MOST_SHOWN, _MOST_QUESTIONS = 6, 3
_METHOD = (
    "A suspect is added to images of other classes, and taken out of its own. Each control makes as large a "
    f"change without it. It is a shortcut if it changes at least {LEAST_EFFECT:.0%} more answers than its control, and "
    "more than chance would. camboard does not know what your classes mean: if what it shows is the object itself, or "
    "truly belongs to the class, that is no fault."
)


def _by_suspect(pairs: Sequence[tuple[TriedSuspect, str]]) -> list[tuple[TriedSuspect, dict[str, Trial]]]:
    """Each of these suspects once, in order, with the trials of the models that it is paired with."""
    found: dict[int, tuple[TriedSuspect, dict[str, Trial]]] = {}
    for suspect, model in pairs:
        found.setdefault(id(suspect), (suspect, {}))[1][model] = suspect.trials[model]
    return list(found.values())


def questions(search: Search) -> list[tuple[TriedSuspect, dict[str, Trial]]]:
    """The few strongest suspects that models rely on and that may be the object, with those models' trials."""
    return _by_suspect(search.relied_on("unclear"))[:_MOST_QUESTIONS]


def shortcut_sentence(suspect: TriedSuspect, trials: Mapping[str, Trial], names: Mapping[str, str]) -> str:
    """What these models rely on, with the proof for the one that it sways most."""
    model, trial = max(trials.items(), key=lambda item: item[1].strongest.effect)
    who, label = (
        f"{listed(names[one] for one in trials)} {'rely' if len(trials) > 1 else 'relies'}",
        f"“{suspect.label}”",
    )
    said, found = f"{who} on {suspect.what} for {label}.", trial.strongest
    control = f"Another change as large does so for {found.control_share:.0%}."
    if found is trial.pasted:
        adding = f"For {names[model]}, adding" if len(trials) > 1 else "Adding"
        instead = ", in place of any mark of theirs," if trial.replaces else ""
        images = f"{len(found.changed)} images of other classes{instead}"
        return f"{said} {adding} it to {images} turns {found.share:.0%} of them into {label}. {control}"
    images = f"{found.share:.0%} of {len(found.changed)} such images"
    return f"{said} Taking it out stops {names[model]} from recognising {images}. {control}"


def proved_sentences(dataset: Dataset) -> list[str]:
    """A sentence on each shortcut, the strongest first, which also says where in a series it sets in."""
    said, names = [], dataset.short_names
    for suspect, trials in _by_suspect((dataset.experiments.search or Search()).proved):
        said.append(shortcut_sentence(suspect, trials, names))
        for series, members in dataset.settings.series.items():
            if (first := next((member for member in members if member in trials), members[0])) != members[0]:
                said[-1] += f" In {series}, that first shows in {names[first]}."
    return said


def _what_to_do(dataset: Dataset, suspect: TriedSuspect) -> str:
    if suspect.stamp_file:
        training = f"train again with {suspect.stamp_file} pasted at random on images of every class"
    elif suspect.kind in LOOKS:
        training = f"train again with {suspect.what} given at random to images of every class"
    else:
        training = f"train again with {suspect.what} covered, or swapped between the classes"
    if len((dataset.experiments.search or Search()).shortcut_keys) > 1 or any(
        one.turned_to for one in dataset.experiments.repairs
    ):
        training += ", and do the like for each other shortcut"
    if dataset.experiments.repairs:
        return f"For a lasting cure, {training}."
    return f"What to do: {training}. Or refit the last layer with {option('repair')}."


def shortcut_sentences(dataset: Dataset) -> Iterator[str]:
    """What follows the `proved_sentences`: what to do, what is in doubt, and the models in which none was found."""
    if not (search := dataset.experiments.search):
        return
    names = dataset.short_names
    if search.proved:
        yield _what_to_do(dataset, search.proved[0][0])
    for suspect, trials in questions(search)[:1]:
        more = listed(
            f"{one.what} for “{one.label}” ({listed(names[model] for model in whose)})"
            for one, whose in questions(search)[1:]
        )
        yield (
            f"Is {suspect.what} a part of what makes an image “{suspect.label}”? The answers of "
            f"{listed(names[one] for one in trials)} follow it, which is a fault only if it is not. The pixels do not "
            "settle that, so it does not count until you answer on the Dataset page."
        ) + (f" The same is asked of {more}." if more else "")
    # Each model's largest doubt is enough.
    weakest_first = sorted(search.near_misses, key=lambda pair: pair[0].trials[pair[1]].pasted.share)
    doubts = {model: one for one, model in weakest_first}
    for model, suspect in doubts.items():
        pasted = suspect.trials[model].pasted
        yield (
            f"camboard cannot tell whether {names[model]} relies on {suspect.what} for “{suspect.label}”. "
            f"Adding it changed {pasted.share:.0%} of {len(pasted.changed)} answers, but its control changed "
            f"{pasted.control_share:.0%}, so that may be chance. More images may settle it."
        )
    asked = {model for _, model in search.relied_on("unclear")}
    clean = [model for model in search.cleared if model not in asked]
    tried = {(one.label, model) for one in search.suspects for model in one.trials}
    if clean and (labels := [one for one in search.labels if all((one, model) in tried for model in clean)]):
        places = ["recurring marks", "corners", "edges", "tint", "brightness", "blur", "noise", "compression"]
        places += ["the background"] if any(one.kind == "background" for one in search.suspects) else []
        places = places if search.has_looks else [one for one in places if one not in LOOKS]
        classes = f"{len(labels)} classes" if labels[4:] else f"each of {listed(labels)}"
        yield (
            f"No shortcut was found in {listed(names[model] for model in clean)}. For {classes}, "
            f"camboard looked at {listed(places, 9)}, on {search.images} images in all. A weak shortcut, or one of "
            "another kind, would not show."
        )
    yield from search.left_out


def shown_suspects(dataset: Dataset) -> list[tuple[TriedSuspect, list[Block]]]:
    """The pictures and the figures of each shortcut, and of each suspect that is in question."""
    search, names = dataset.experiments.search or Search(), dataset.short_names
    shown: list[tuple[TriedSuspect, list[Block]]] = []
    for suspect, trials in [*_by_suspect(search.proved)[:_MOST_SHOWN], *questions(search)]:
        examples = max(trials.values(), key=lambda trial: trial.strongest.effect).examples
        tiles = [Tile(image=base64.b64decode(one.jpeg), lines=one.caption) for one in (*suspect.pictures, *examples)]
        found_in = f", found in {suspect.images} of {suspect.of} images" if suspect.kind == "mark" else ""
        rows: list[Row] = []
        for model, trial in suspect.trials.items():
            verdict = "relies on it" if trial.proved else "not shown to rely on it"
            rows.append([names[model], verdict, _in_words(trial.pasted), _in_words(trial.covered)])
        label, is_foreign = f"“{suspect.label}”", suspect.nature == "foreign"
        columns = ["Model", "Verdict", f"Added: others become {label}", f"Taken out: {label} is lost"]
        marks = [
            {"Verdict": "fail" if is_foreign else "unsure"} if one.proved else {} for one in suspect.trials.values()
        ]
        title = f"Shortcut for {label}" if is_foreign else f"A shortcut, or a part of {label}"
        table = Table.model_validate(
            {"columns": columns, "rows": rows, "marks": marks, "help": "" if shown else _METHOD}
        )
        shown.append((suspect, [heading(f"{title}: {suspect.what}{found_in}"), Grid(rows=tiled(tiles, 6)), table]))
    return shown


def _in_words(experiment: Experiment) -> str | None:
    control = f" (control {sum(experiment.control)})" if experiment.control else ""
    return f"{sum(experiment.changed)} of {len(experiment.changed)}{control}" if experiment.changed else None
