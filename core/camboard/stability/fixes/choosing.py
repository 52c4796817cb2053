"""Chooses the code for each fix: the user's own line mended, or else their line quoted above some general advice."""

import re

from camboard.models.advice import SEEDING
from camboard.stability.fixes import mends
from camboard.stability.observations import Observations, Symptom
from camboard.util.text import listed

_PLAIN_PREPROCESS = """from torchvision import transforms as T
preprocess = T.Compose([T.Resize(({height}, {width})), T.ToTensor(){normalise}])"""


def general(template: str, symptom: Symptom, seen: Observations) -> str:
    """Quotes the symptom's lines, and fills the template's braces from its `facts`."""
    facts = {"where": listed(symptom.where, 3), "model": seen.code.model, **symptom.facts}
    filled = re.sub(r"\{(\w+)\}", lambda name: facts.get(name[1], name[1]), template)
    return "\n".join(filter(None, [seen.code.quoted(symptom.lines[:3]), filled]))


def loading(when: str, seen: Observations) -> str:
    """The line that loads trained weights. It is a comment, since their file does not exist yet."""
    return f"# {when}\n#     {seen.advice.load_weights.format(model=seen.code.model)}"


def saving(seen: Observations) -> str:
    """Saves the model that a run has trained, and shows how to load it from then on."""
    code, line = seen.code, seen.advice.save_weights.format(model=seen.code.model)
    later = loading("From then on, in place of the training:", seen)
    if not (statement := code.model_line):
        return f"# Once, after the training:\n#     {line}\n{later}"
    imports = ["import torch"] if line.startswith("torch") and not code.is_imported("torch", statement) else []
    return f"{code.added_above(statement, [*imports, line])}\n{later}"


def ordering(symptom: Symptom, seen: Observations) -> str:
    """Gives sets and lists of files a fixed order."""
    return mends.in_order(seen.code) or general("# Put sorted(...) around the set or the list of files.", symptom, seen)


def seeding(symptom: Symptom, seen: Observations) -> str:
    """Seeds each of the generators that a script draws from."""
    own = mends.seeded_generator(seen.code) if "NumPy's default_rng" in symptom.generators else None
    lines = [SEEDING[name] for name in symptom.generators if not (own and name == "NumPy's default_rng")]
    at_top = ["# At the top of the script:", *lines] if lines else []
    return "\n".join(filter(None, [seen.code.quoted(symptom.lines[:3]), *at_top, own]))


def plain_input(symptom: Symptom, seen: Observations) -> str:
    """Prepares the image without the random steps."""
    by_hand = "# Leave the random part of {where} out, and resize the image to {width} x {height}."
    template = _PLAIN_PREPROCESS if "normalise" in symptom.facts and not seen.code.returned else by_hand
    return mends.without_random_steps(seen.code, symptom) or general(template, symptom, seen)


def out_of_training(symptom: Symptom, seen: Observations) -> str:
    """Switches off the layers that are in training mode."""
    advice, code = seen.advice, seen.code
    survives = symptom.pattern == "survives eval mode"
    template = advice.guard_randomness if survives else advice.eval_mode
    if not advice.has_eval_method:
        return mends.without_training_flag(code, symptom) or general(template, symptom, seen)
    if survives:
        classes = {seen.layer_kinds.get(place, place.partition(".")[0]) for place in symptom.where}
        if mended := mends.guarded_dropout(code, classes):
            return f"{mended}\n# Draw any other random numbers there only `if self.training:`."
        return general(template, symptom, seen)
    if code.has_source:  # but no name for the model
        template = "# Call .eval() on the finished model."
    elif seen.in_eval_mode:
        template += "  # again, after {where} is added"
    return mends.in_eval_mode(code) or general(template, symptom, seen)
