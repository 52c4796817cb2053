"""Puts each symptom into plain words: what is wrong, why that moves the map, and what to do about it.

The reader has run one tutorial. Every word follows from what was measured, and none from the name of a model.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from camboard.models.observer.log import SkippedKeys
from camboard.options import option
from camboard.stability.findings import Kind
from camboard.stability.fixes import choosing
from camboard.stability.fixes.mends import with_fitting_keys
from camboard.stability.fixes.pretrained import with_pretrained_head
from camboard.stability.observations import Observations, Symptom
from camboard.util.text import listed

_NUMBERS = ("one", "two", "three", "four")
_MOST_NAMED = 3
_WEIGHTS = "weights, the numbers that a layer learns"


class Words(NamedTuple):
    """What a finding says. The first three are sentences, and `fix` is code."""

    what: str
    why: str
    advice: str
    fix: str


def words_for(symptom: Symptom, seen: Observations) -> Words:
    """Chooses the words by the symptom's kind and pattern."""
    return _BY_KIND[symptom.kind](symptom, seen) if symptom.pattern != "not located" else _not_located(symptom, seen)


def _named(symptom: Symptom, seen: Observations, with_kinds: bool = True) -> str:
    """The places at fault with their kinds and lines, as in "Linear, head.3 and head.6; made at net.py:9"."""
    names = listed((f"number {name}" if name.isdecimal() else name for name in symptom.where), _MOST_NAMED)
    kinds = listed(_kinds(symptom, seen), _MOST_NAMED) if with_kinds else ""
    lines = f"; see {listed(symptom.lines, _MOST_NAMED)}" if symptom.lines else ""
    return f"{kinds}: {names}{lines}" if kinds and kinds != names else names + lines


def _kinds(symptom: Symptom, seen: Observations) -> list[str]:
    """The classes of the modules at fault. A place that is a block stands for the modules with weights in it."""
    kinds: list[str] = []
    for place in symptom.where:
        inside = [name for name in seen.weighted if name.startswith((f"{place}.", f"{place}/"))]
        is_block = inside and symptom.kind in ("weights", "untrained") and place not in seen.weighted
        kinds += [seen.layer_kinds[name] for name in (inside if is_block else [place]) if name in seen.layer_kinds]
    return list(dict.fromkeys(kinds))


def _layers(symptom: Symptom, seen: Observations) -> tuple[str, bool]:
    """The layers at fault as the subject of a sentence, and whether that is plural."""
    count, named = len(symptom.where), _named(symptom, seen)
    if count <= len(_NUMBERS) and count < len(seen.weighted) and set(seen.weighted[-count:]) == set(symptom.where):
        last = f"The last {_NUMBERS[count - 1]} layers" if count > 1 else "The last layer"
        return f"{last} ({named})", count > 1
    if count == 1 and symptom.where[0] in seen.weighted:
        return f"One layer ({named})", False
    return (f"All layers ({named})" if set(seen.weighted) == set(symptom.where) else f"Some layers ({named})"), True


def _weights(symptom: Symptom, seen: Observations) -> Words:
    layers, several = _layers(symptom, seen)
    get, are, they, them = ("get", "are", "They", "them") if several else ("gets", "is", "It", "it")
    if seen.trains:
        return Words(
            "This is no bug: each run trains the model again from another random start, and so makes another model.",
            f"{layers} end{'' if several else 's'} up with other {_WEIGHTS}. Two equally good models can look at "
            "different places.",
            "To report it, train three to five times with different seeds, show the maps side by side or their mean, "
            "and claim only what they all share. To get one model's map again, train once, save it, and load it.",
            choosing.saving(seen),
        )
    match symptom.pattern:
        case "between launches":
            return Words(
                f"{layers} {get} other weights each time that Python is started.",
                "Within one launch they repeat, so they follow something that differs between launches: the order of a "
                "set or of a folder's files, hash(), or the clock. Other weights give another heatmap.",
                "Find where that decides what is built or loaded, and fix the order.",
                choosing.ordering(symptom, seen),
            )
        case "random setting":
            return Words(
                f"A part of the model ({_named(symptom, seen)}) gets a random setting each time that it is built.",
                "With the very same weights it then computes something else, and so the heatmap differs.",
                "Look for a random number where that part is made, and put a constant in its place.",
                choosing.general(
                    "# Where {where} is made, write a constant, such as 1.0, for the random number.", symptom, seen
                ),
            )
        case "a few versions":
            return Words(
                f"{layers} {get} one of a few sets of weights, chosen at random on each run.",
                "Each set is another model with a heatmap of its own. If they were trained with different seeds, that "
                "is no bug.",
                "Load one named file. To report on all of them, show their maps side by side.",
                choosing.general(choosing.loading("With the name of your own file:", seen), symptom, seen),
            )
        case "partly random":
            return Words(
                f"{layers} {get} partly random weights on every run.",
                f"Some of the {_WEIGHTS}, are drawn anew or have noise added, and the heatmap moves with them.",
                "Load all of the trained weights, and change none afterwards.",
                choosing.general(choosing.loading("With the name of your own file:", seen), symptom, seen),
            )
    why = f"{they} {get} new random {_WEIGHTS}, on every run."
    why += " The heatmap is made from those weights, so it is random too."
    return _with_loading(symptom, seen, f"{layers} {are} untrained.", why, them)


def _untrained(symptom: Symptom, seen: Observations) -> Words:
    layers, several = _layers(symptom, seen)
    their, are, them = ("Their", "are", "them") if several else ("Its", "is", "it")
    if symptom.pattern == "as initialised":
        why = (
            f"{their} {_WEIGHTS}, are still the random ones that it was created with. So the heatmap repeats, but it "
            "is random too, unless the layers before were trained to suit those weights. That happens when a model is "
            "saved before its training, or when its optimiser was made before the new layer."
        )
    else:
        why = (
            f"{their} {_WEIGHTS}, are random. A seed makes the same random numbers come on every run, so the heatmap "
            "repeats, but it shows nothing that the model has learnt."
        )
    return _with_loading(symptom, seen, f"{layers} {are} untrained.", why, them)


def _with_loading(symptom: Symptom, seen: Observations, what: str, why: str, them: str) -> Words:
    """Completes the words for untrained layers, by whether a checkpoint was meant to fill them."""
    load = choosing.loading(f"Once you have trained {them}, and saved the model:", seen)
    # A library's own lenient loading, as for another number of classes, is no mistake of the user's.
    own = (one for one in reversed(seen.skipped) if seen.code.calls("load_state_dict|load_weights", [one.line]))
    if skipped := next((one for one in own if one.explains(symptom.where)), None):
        return _for_skipped_keys(Words(what, why, "", load), skipped, seen, them)
    train = f"train {them}, and load the saved weights."
    seed = "" if symptom.pattern == "as initialised" else " A seed only hides the fault."
    is_head = bool(seen.weighted) and seen.weighted[-1].startswith(symptom.where)
    if is_head and (kept := with_pretrained_head(seen.code)):
        advice = (
            "For a heatmap that means something now, keep the pretrained network whole, with its own trained last "
            f"layers, as below. It names its own classes, usually ImageNet's 1000. For classes of your own, {train}"
        )
        return Words(what, why, advice + seed, f"{kept}\n\n{load}")
    return Words(what, why, train.capitalize() + seed, choosing.general(load, symptom, seen))


def _for_skipped_keys(words: Words, skipped: SkippedKeys, seen: Observations, them: str) -> Words:
    """Adds why a checkpoint did not fill the layers, and what to do about that."""
    unused = f" From the file, it dropped {listed(skipped.unexpected, 3)}." if skipped.unexpected else ""
    why = (
        f"{words.why} The reason is that {seen.advice.lenient_loading} at {skipped.line} left out "
        f"{listed(skipped.missing, 3)} in silence.{unused}"
    )
    quote, reasons = seen.code.quoted([skipped.line]), []
    if skipped.inner:
        reasons.append(f"The file keeps its weights under “{skipped.inner}”.")
    if skipped.prefix:
        reasons.append(f"The file's names start with “{skipped.prefix}”, and the model's do not.")
    if reasons:
        rest = "and load strictly." if skipped.is_whole else "and train the layers that the file still lacks."
        advice = " ".join([*reasons, f"Allow for that, {rest}"])
        return Words(words.what, why, advice, with_fitting_keys(seen.code, skipped) or quote)
    advice = (
        f"Nothing in the file has {'the names of those layers' if them == 'them' else 'the name of that layer'}. If "
        f"the weights are there under other names, make the names agree. "
        f"Otherwise train {them}, save the model, and load that file strictly."
    )
    return Words(words.what, why, advice, f"{quote}\n{words.fix}")


def _input(symptom: Symptom, seen: Observations) -> Words:
    named = _named(symptom, seen, with_kinds=False)
    match symptom.pattern:
        case "no step named":
            return Words(
                "The model is given a different picture on every run (it reaches the model at "
                f"{listed(symptom.lines)}).",
                "Somewhere before that line, either another photo is picked, as by shuffle=True or random.choice, or "
                "the photo is changed at random. Another picture gives another heatmap.",
                "Open one named photo, and only resize and scale it. Or, to make the same random choice every time, "
                "give it a seed.",
                choosing.seeding(symptom, seen) if symptom.generators else choosing.ordering(symptom, seen),
            )
        case "noise for a photo":
            return Words(
                f"The model is given random noise, and not a photo ({named}).",
                "The noise is new on every run, so the heatmap is too.",
                "Open a photo, prepare it as in training, and give that to the model.",
                choosing.general("# Give it a photo's pixels in place of the random numbers.", symptom, seen),
            )
        case "between launches":
            return Words(
                f"The image is prepared differently each time that Python is started ({named}).",
                "That points to the order of a set or of a folder's files, hash(), or the clock.",
                "Find where that decides which image or step is used, and fix the order.",
                choosing.ordering(symptom, seen),
            )
    return Words(
        "The model is given a different picture on every run, because preparing the image has a random step "
        f"({named}).",
        "Random crops, flips and colours are meant for training only. Another picture gives another heatmap.",
        "For heatmaps, only resize the image and scale its values. If you train with these steps too, mend a copy.",
        choosing.plain_input(symptom, seen),
    )


def _forward(symptom: Symptom, seen: Observations) -> Words:
    named, kinds = _named(symptom, seen), " ".join(_kinds(symptom, seen))
    if symptom.pattern == "between launches":
        return Words(
            f"A part of the model ({named}) computes something else each time that Python is started.",
            "Its weights and input are the same, so it follows the order of a set or a folder, hash(), or the clock.",
            "Fix that order in the model's code.",
            choosing.ordering(symptom, seen),
        )
    if symptom.pattern == "survives eval mode" and seen.advice.has_eval_method:
        return Words(
            f"Some code ({named}) makes random choices on every run, and model.eval() does not stop it.",
            "The same image then gives another answer each time, and so another heatmap.",
            "Make that code draw random numbers only in training. A bare F.dropout(x) is the usual case.",
            choosing.out_of_training(symptom, seen),
        )
    if re.search("DropPath|StochasticDepth", kinds):
        name, effect = "Stochastic depth", "skips blocks of the model at random"
    elif "Dropout" in kinds:
        name, effect = "Dropout", "sets a random part of the model's signal to zero"
    else:
        name, effect = "A random layer", "makes random choices"
    return Words(
        f"{name} ({_named(symptom, seen, with_kinds=name != 'Dropout')}) is still switched on.",
        f"It {effect} on every run, which is meant for training only. So the answer and the heatmap change each time.",
        *_out_of_training(symptom, seen),
    )


def _batch_statistics(symptom: Symptom, seen: Observations) -> Words:
    return Words(
        f"The BatchNorm layers ({_named(symptom, seen, with_kinds=False)}) are in training mode.",
        "They rescale the model's signal by the averages of this one image, and not by those that they learnt. So the "
        "heatmap is not that of the model as it is really used.",
        *_out_of_training(symptom, seen),
    )


def _out_of_training(symptom: Symptom, seen: Observations) -> tuple[str, str]:
    """The advice and the fix for layers that are in training mode."""
    if not seen.advice.has_eval_method:
        advice = "Do not call it with training=True when you make a heatmap."
    elif not seen.in_eval_mode:
        advice = "Switch the model from training to evaluation before you use it."
    else:
        advice = (
            "The rest of the model is in evaluation mode already, so this part was added or switched on after "
            "model.eval(). Call that again, after the last change to the model."
        )
    return advice, choosing.out_of_training(symptom, seen)


def _kernels(symptom: Symptom, seen: Observations) -> Words:
    return Words(
        f"The processor adds up numbers in another order on every run ({listed(symptom.where)}).",
        "Each order rounds a little differently, and this model makes those differences large enough to see.",
        "Ask for repeatable arithmetic at the top of your file. It is a little slower.",
        seen.advice.deterministic_kernels,
    )


def _method(symptom: Symptom, seen: Observations) -> Words:
    if symptom.pattern == "usual":
        return Words(
            f"The model repeats, but the heatmap method ({listed(symptom.where)}) adds random noise of its own.",
            "It averages over noisy or masked copies of the image, and each seed gives other copies.",
            "camboard uses the same seed unless you give another, so its own map repeats. Believe only what the maps "
            "of several seeds share, or choose a method that adds no noise.",
            f"# Diagnose again with {option('method', 'gradcam++')}",
        )
    source, advice, code = _source(symptom, seen)
    what = "The model gives the same answer for the same picture, but the script's own code changes the heatmap"
    return Words(f"{what} (see {listed(symptom.lines) or listed(symptom.where)}).", source, advice, code)


def _target(symptom: Symptom, seen: Observations) -> Words:
    source, advice, code = _source(symptom, seen)
    return Words(
        f"The script explains another class on each launch: {symptom.facts['classes']} (see {listed(symptom.lines)}).",
        f"The model's answers repeat, but each class has a heatmap of its own. {source}",
        f"{advice} Or give the class's number directly.",
        code,
    )


def _source(symptom: Symptom, seen: Observations) -> tuple[str, str, str]:
    """Where a script's own randomness comes from, what to do about it, and the code for that."""
    if symptom.pattern == "between launches":
        return (
            "It depends on the order of a Python set, or on hash(), and both differ each time that Python is started.",
            "Sort the set before you use it as a list.",
            choosing.ordering(symptom, seen),
        )
    if symptom.generators:
        return (
            f"It draws random numbers from {listed(symptom.generators)}.",
            "Give that a seed, which fixes the numbers that it draws.",
            choosing.seeding(symptom, seen),
        )
    if symptom.pattern == "not seeded":
        return (
            "It changes even with every random generator seeded, so it depends on something outside the script.",
            "Look for the clock, or for a file that an earlier launch has changed.",
            "# Use nothing that differs between launches, such as time.time() or the script's own earlier output.",
        )
    return (
        "Its source was not looked for.",
        "Diagnose it again with the experiments on.",
        f"# Leave out {option('observe-only')}.",
    )


def _not_located(symptom: Symptom, seen: Observations) -> Words:
    return Words(
        f"The runs of {listed(symptom.where)} differ, but no single cause was found.",
        "It may strike only now and then.",
        "Diagnose it again with more runs.",
        f"# Diagnose again with {option('runs', str(seen.runs_to_suggest))}",
    )


_BY_KIND: dict[Kind, Callable[[Symptom, Observations], Words]] = {
    "weights": _weights,
    "input": _input,
    "forward": _forward,
    "kernels": _kernels,
    "target": _target,
    "method": _method,
    "untrained": _untrained,
    "batch-statistics": _batch_statistics,
}
