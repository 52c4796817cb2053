"""Whether a batch may go on from the rows that an earlier run left, so that no table mixes two things."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from camboard.batch.queries import table_images
from camboard.batch.rows import Rows
from camboard.batch.schema import NOT_OF_ROWS, BatchSettings
from camboard.batch.store import BatchStore, read_part, read_settings
from camboard.errors import InputError
from camboard.options import option
from camboard.util.text import listed

_TOLERANCE = 2e-3  # above the rounding of other hardware and other batch sizes
_MAP_TOLERANCE = 1e-2  # of the map's peak


class AnotherBatch(InputError):
    """The folder holds a batch that this one cannot go on from."""


def check_resumable(
    store: BatchStore,
    settings: BatchSettings,
    folder: Path | None,
    finished: Mapping[str, Path],
    images: Mapping[str, str],
    compute: Callable[[Sequence[str]], Rows],
) -> None:
    """Raises InputError unless the stored batch has these settings, these images, and models that answer as then.

    `finished` is what `BatchStore.finished` gives, and `compute` makes the rows of the named images anew.
    """
    earlier, in_table = read_settings(store.out, settings), table_images(store.out)
    # A folder that was moved or copied is still the same one. A folder that was replaced is not.
    same_place = store.images is not None and folder is not None and store.images.resolve() == folder.resolve()
    if in_table and not (in_table & images.keys() if same_place else in_table <= finished.keys()):
        raise _refusal(store, "of other images")
    if changed := _changed_settings(earlier, settings):
        raise _refusal(store, f"with other settings ({listed(changed)})")
    if finished:
        # Weights and settings do not show an edited function, so one chunk is made again and compared.
        part = next(iter(finished.values()))
        names = [name for name, its_part in finished.items() if its_part == part]
        stored = [row for row in read_part(part).to_pylist() if row["image"] in names]
        fresh = [row for rows in compute(names).by_image.values() for row in rows]
        if len(stored) != len(fresh) or not all(map(_same_row, stored, fresh)):
            raise _refusal(
                store,
                "whose models gave other answers or maps, so their code, their preprocessing or camboard has changed",
            )


def _changed_settings(earlier: BatchSettings, settings: BatchSettings) -> list[str]:
    then, now = (vars(found) | vars(found.question) for found in (earlier, settings))
    return [
        name for name in now if name not in ("question", "folder", "series", *NOT_OF_ROWS) and now[name] != then[name]
    ]


def _same_row(stored: Mapping[str, Any], fresh: Mapping[str, Any]) -> bool:
    if any(stored[key] != fresh[key] for key in ("image", "model", "layer", "method", "class", "class_label")):
        return False
    keys = "probability", "prediction_probability", "peak"
    then, now = (np.array([row.get(key) for key in keys], float) for row in (stored, fresh))
    if not np.allclose(then, now, rtol=_TOLERANCE, atol=0, equal_nan=True):
        return False
    if stored["map"] is None or fresh.get("map") is None:
        return stored["map"] is None and fresh.get("map") is None
    return bool(np.allclose(stored["map"], fresh["map"], atol=_MAP_TOLERANCE, equal_nan=True))


def _refusal(store: BatchStore, difference: str) -> InputError:
    advice = f"Choose another folder, or start afresh with {option('force')}."
    return AnotherBatch(f"{store.out} holds a batch {difference}. {advice}")
