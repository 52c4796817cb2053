"""Decodes and preprocesses a chunk's images on all cores. On a GPU that takes far longer than the model's pass."""

import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from camboard.batch.image_set import ImageItem
from camboard.data.images import Photo
from camboard.errors import InputError
from camboard.models.inputs.model_input import ModelInput
from camboard.models.model import Model
from camboard.util.user_code import users_traceback

_MOST_THREADS = 8  # Each holds a decoded photo, which may be very large.


def prepared(items: Sequence[ImageItem], models: Sequence[Model]) -> list[list[ModelInput] | InputError]:
    """For each image, its input for each of the models, or why it has none."""

    def on_a_thread(item: ImageItem) -> Photo | list[ModelInput] | InputError:
        try:
            photo = item.photo()
        except InputError as error:
            return error
        return _inputs(photo, models) if all(model.prepares_in_threads(photo) for model in models) else photo

    # Each reader silences warnings and restores them. Threads do that in any order, so it is done once more here.
    with warnings.catch_warnings(), ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        return [_inputs(one, models) if isinstance(one, Photo) else one for one in pool.map(on_a_thread, items)]


def _inputs(photo: Photo, models: Sequence[Model]) -> list[ModelInput] | InputError:
    try:
        with users_traceback("Preprocessing"):
            inputs = [model.prepare(photo) for model in models]
    except InputError as error:
        return error
    for one in inputs:
        one.frame  # noqa: B018  (it is worked out on first use, which had better be here)
    return inputs
