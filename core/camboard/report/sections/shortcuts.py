"""Says and shows what a search for shortcuts proved, or what it looked for in vain."""

import base64
from collections.abc import Iterator, Mapping

from camboard.batch.dataset import Dataset
from camboard.batch.shortcuts.results import LEAST_EFFECT, Experiment, Search, Trial, TriedSuspect
from camboard.report.blocks import Block, Grid, Row, Table, Text, Tile, heading
from camboard.report.sections.tiles import tiled
from camboard.util.text import listed

_MOST_SHOWN = 6
_METHOD = (
    "A suspect is pasted on images of other classes, and covered in those of its own. Each control makes as large a "
    f"change without it. It is a shortcut if it changes at least {LEAST_EFFECT:.0%} more answers than its control, and "
    "more than chance would. camboard does not know what your classes mean: if what it shows is the object itself, or "
    "truly belongs to the class, that is no fault."
)


def _proved(search: Search) -> list[tuple[TriedSuspect, dict[str, Trial]]]:
    """Each suspect that any model relies on, with those models' trials."""
    by_suspect = ({model: trial for model, trial in one.trials.items() if trial.proved} for one in search.suspects)
    return [(suspect, trials) for suspect, trials in zip(search.suspects, by_suspect, strict=True) if trials]


def what_it_is(suspect: TriedSuspect) -> str:
    """A suspect in a few words, as in "a mark at the top left"."""
    if suspect.kind != "mark":
        return suspect.where
    return f"a mark {'in' if suspect.where == 'the middle' else 'at'} {suspect.where}"


def shortcut_sentence(suspect: TriedSuspect, trials: Mapping[str, Trial], names: Mapping[str, str]) -> str:
    """What these models rely on, with the proof for the one that it sways most."""
    model, trial = max(trials.items(), key=lambda item: item[1].pasted.share)
    who = f"{listed(names[one] for one in trials)} {'rely' if len(trials) > 1 else 'relies'}"
    whose = f"For {names[model]}, pasting" if len(trials) > 1 else "Pasting"
    said = f"{who} on {what_it_is(suspect)} for “{suspect.label}”."
    pasted, covered = trial.pasted, trial.covered
    if pasted.is_clear:
        return (
            f"{said} {whose} it on {len(pasted.changed)} images of other classes turns {pasted.share:.0%} of them into "
            f"“{suspect.label}” (control {pasted.control_share:.0%})."
        )
    return (
        f"{said} With it covered, {names[model]} no longer recognises {covered.share:.0%} of {len(covered.changed)} "
        f"such images (control {covered.control_share:.0%})."
    )


def shortcut_sentences(dataset: Dataset) -> Iterator[str]:
    """A sentence on each shortcut and on where it sets in, and one on the models in which none was found."""
    if not (search := dataset.experiments.search):
        return
    names = dataset.short_names
    for suspect, trials in _proved(search):
        yield shortcut_sentence(suspect, trials, names)
        for series, members in dataset.settings.series.items():
            first = next((member for member in members if member in trials), members[0])
            if first != members[0]:
                yield f"In {series}, that first shows in {names[first]}."
    # Each model's largest doubt is enough.
    weakest_first = sorted(search.unsettled, key=lambda pair: pair[0].trials[pair[1]].pasted.share)
    doubts = {model: one for one, model in weakest_first}
    for model, suspect in doubts.items():
        pasted = suspect.trials[model].pasted
        yield (
            f"camboard cannot tell whether {names[model]} relies on {what_it_is(suspect)} for “{suspect.label}”. "
            f"Pasting it changed {pasted.share:.0%} of {len(pasted.changed)} answers, but its control changed "
            f"{pasted.control_share:.0%}, so that may be chance. More images may settle it."
        )
    if clean := search.cleared:
        places = ["the marks that recur in its images", "their corners", "their edges"]
        places += ["their background"] if any(one.kind == "background" for one in search.suspects) else []
        yield (
            f"No shortcut was found in {listed(names[model] for model in clean)}. For each of {listed(search.labels)}, "
            f"camboard tried {listed(places)}, on {search.images} images in all. A weak shortcut, or another kind such "
            "as a tint, would not show."
        )
    yield from search.left_out


def shortcut_blocks(dataset: Dataset) -> list[Block]:
    """The pictures and the figures of each shortcut. There are none if nothing was proved."""
    search, names, blocks = dataset.experiments.search, dataset.short_names, list[Block]()
    for suspect, trials in _proved(search)[:_MOST_SHOWN] if search else ():
        examples = max(trials.values(), key=lambda trial: trial.pasted.share).examples
        tiles = [Tile(image=base64.b64decode(one.jpeg), lines=one.caption) for one in (*suspect.pictures, *examples)]
        found_in = f", found in {suspect.images} of {suspect.of} images" if suspect.kind == "mark" else ""
        rows: list[Row] = []
        for model, trial in suspect.trials.items():
            verdict = "relies on it" if trial.proved else "not shown to rely on it"
            rows.append([names[model], verdict, _in_words(trial.pasted), _in_words(trial.covered)])
        label = f"“{suspect.label}”"
        columns = ["Model", "Verdict", f"Pasted: others become {label}", f"Covered: {label} is lost"]
        marks = [{"Verdict": "fail"} if trial.proved else {} for trial in suspect.trials.values()]
        blocks += [
            heading(f"Shortcut for {label}: {what_it_is(suspect)}{found_in}"),
            Grid(rows=tiled(tiles, 6)),
            Table.model_validate({"columns": columns, "rows": rows, "marks": marks}),
        ]
    return [*blocks, Text(text=_METHOD, tone="help")] if blocks else []


def _in_words(experiment: Experiment) -> str | None:
    control = f" (control {sum(experiment.control)})" if experiment.control else ""
    return f"{sum(experiment.changed)} of {len(experiment.changed)}{control}" if experiment.changed else None
