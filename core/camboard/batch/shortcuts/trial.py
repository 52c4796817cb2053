"""Tries one suspect on one model: pastes it on other classes, covers it in its own, and does the controls of both."""

import base64
import io
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from camboard.batch.shortcuts.results import LEAST_EFFECT, Experiment, Picture, Trial
from camboard.batch.shortcuts.sample import LEAST_IMAGES, Answers, Example, predictions_of
from camboard.batch.shortcuts.suspects import LOOKS, Suspect, has_background, with_replaced
from camboard.models.model import Model
from camboard.util.arrays import Array

MOST_EDITED = 40  # images in one experiment
_FIRST = 10  # If none of so many answers changes, the experiment ends there.
PICTURE_SIDE = 200

Edit = Callable[[int, bool], Array]  # an image's new pixels, by its place in the sample and whether it is the control


def try_suspect(
    model: Model, answers: Answers, sample: Sequence[Example], suspect: Suspect, rivals: Sequence[Suspect] = ()
) -> Trial | None:
    """The trial, or None if the model has no such class, or there are too few images to paste on.

    `rivals` are the other classes' marks. They would outvote it, so they are covered first, in the control too.
    """
    if (index := answers.classes.get(suspect.group)) is None:
        return None
    donors = list(suspect.mark.places)
    others = [at for at, one in enumerate(sample) if one.group != suspect.group and answers.top_classes[at] != index]
    if suspect.kind == "background":
        others = [at for at in others if has_background(sample[at])]
    if len(others) < LEAST_IMAGES:
        return None
    others = np.random.default_rng(0).permutation(others)[:MOST_EDITED].tolist()
    recognised = [at for at in donors if answers.top_classes[at] == index][:MOST_EDITED]

    def paste(onto: int, control: bool) -> Array:
        bare = sample
        for rival in (one for one in rivals if onto in one.mark.places):
            bare = with_replaced(bare, onto, rival.covered(bare, onto, False))
        return suspect.pasted(bare, donors[others.index(onto) % len(donors)], onto, control)

    def cover(donor: int, control: bool) -> Array:
        return suspect.covered(sample, donor, control)

    def experiment(edit: Edit, images: Sequence[int], to_class: bool, whole: bool = False) -> Experiment:
        def run(part: Sequence[int], control: bool) -> list[tuple[bool, float]]:
            """For each image, whether its answer changed, and how far it has gone that way."""
            found = predictions_of(model, ((sample[at], edit(at, control)) for at in part))
            return [
                ((one.top_class == index) == to_class, one.log_odds(index) * (1 if to_class else -1)) for one in found
            ]

        edited = run(images[:_FIRST], False)
        edited += run(images[_FIRST:], False) if whole or any(changed for changed, _ in edited) else []
        found = Experiment(changed=[changed for changed, _ in edited])
        if not whole and found.share < LEAST_EFFECT:
            return found
        control = run(images, True)
        further = [ours > theirs for (_, ours), (_, theirs) in zip(edited, control, strict=True) if ours != theirs]
        return Experiment(changed=found.changed, control=[changed for changed, _ in control], further=further)

    pasted = experiment(paste, others, True)
    # Covering a corner may take a part of the object too, so alone it proves nothing. Covering a mark cannot.
    is_worth_it = suspect.can_be_covered and (pasted.is_clear or suspect.kind in ("mark", *LOOKS))
    covered = experiment(cover, recognised, False, pasted.is_clear) if is_worth_it else Experiment()
    if not pasted.is_clear and not covered.is_clear:
        return Trial(pasted=pasted, covered=covered, proved=False)
    edit, images, shown, done = (
        (paste, others, pasted, "added to") if pasted.is_clear else (cover, recognised, covered, "taken out of")
    )
    at = next(at for at, edited, control in zip(images, shown.changed, shown.control, strict=True) if edited > control)
    examples = [
        picture(edit(at, False), [f"{done} {sample[at].name}", "the answer changes"]),
        picture(edit(at, True), ["the control", "the answer stays"]),
    ]
    return Trial(pasted=pasted, covered=covered, proved=True, examples=examples, replaces=bool(rivals))


def picture(pixels: Array, caption: list[str]) -> Picture:
    """Shrinks (height, width, 3) pixels from 0 to 255 to a JPEG thumbnail, to be stored with the search."""
    image = Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return Picture(jpeg=base64.b64encode(buffer.getvalue()).decode(), caption=caption)
