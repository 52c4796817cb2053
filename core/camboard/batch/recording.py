"""Records a model's maps of a few images while it trains, as a batch whose table has a `step` for each row.

Each step replaces the table in one move, so a kill loses only the step under way, and a reader never sees half of one.
"""

import base64
import itertools
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from camboard.batch.image_set import ImageSet
from camboard.batch.resuming import AnotherBatch
from camboard.batch.rows import Rows, compute_rows
from camboard.batch.schema import SCHEMA, BatchLog, BatchSettings
from camboard.batch.starting import settings_of, try_out
from camboard.batch.store import (
    SETTINGS_NAME,
    TABLE_NAME,
    BatchStore,
    check_batch_folder,
    read_log,
    read_settings,
    read_table,
)
from camboard.batch.summary import BatchSummary
from camboard.data.images import jpeg_bytes, scaled_size
from camboard.errors import InputError
from camboard.explain.study import Question
from camboard.models.model import Model
from camboard.models.randomness import seeded
from camboard.models.recipe import Recipe
from camboard.util.files import write_atomically
from camboard.util.output_folder import BATCH_FILES, FINDINGS_NAME, REPORT_NAME, keep_edited_report

MOST_IMAGES = 256
_CHUNK_IMAGES = 16
_PHOTO_SIDE = 240


class Recording:
    """The images to record, which are read once, and the folder to write to. Making one writes nothing."""

    def __init__(self, images: ImageSet, out: Path, force: bool) -> None:
        self.out, self._images, self._force = out, images, force

        def progress(*_: object) -> None:
            """A whole training set would take long to read, only to be refused."""
            if next(counter) > 3 * MOST_IMAGES:
                raise _too_many()

        counter = itertools.count()
        with seeded(0):  # A DataLoader draws from the generators that the training uses.
            self._scan, skipped = images.scan(None, progress), dict[str, str]()
            if len(self._scan.stamps) > MOST_IMAGES:
                raise _too_many()
            self._items = list(images.read(self._scan.stamps, skipped))
        self._left_out = self._scan.left_out | skipped
        self._model: Model | None = None
        self._photos: dict[str, str] = {}
        self.last_step = 0

    @property
    def has_begun(self) -> bool:
        """Whether this object has stored a step."""
        return self._model is not None

    def add(self, recipe: Recipe, question: Question, step: int) -> None:
        """Stores one step. The model and the generators are left as found."""
        with seeded(0):
            model, settings = recipe.build_unless_same(self._model, question.needs), None
            with model.counters_kept():
                if model is not self._model:
                    working = try_out([recipe], self._images, self._scan, question, lambda _: model, {})
                    settings = settings_of(self._images, working, question, faithfulness=False)
                rows = self._rows(model, question)
        own = [row | {"step": step} for of_image in rows.by_image.values() for row in of_image]
        with self._writing() as store:
            if not self.has_begun:
                assert settings
                self._begin(store, settings, step)
            elif step < self.last_step:
                self._set_aside_after(step)
            earlier = [read_table(self.out).filter(pc.field("step") != step)] if self._has_table else []
            table = pa.concat_tables([*earlier, pa.Table.from_pylist(own, SCHEMA)])
            log = BatchLog(
                skipped=self._left_out | rows.skipped,
                notices=list(dict.fromkeys([*rows.notices, *self._scan.notices])),
                window=self._scan.window,
                photos=self._photos,
            )
            if log != read_log(self.out):
                store.write_log(log)
            self._write(table)
        self._model, self.last_step = model, step

    def summary(self) -> BatchSummary:
        """What has been stored. Raises InputError if that is nothing."""
        table, log = read_table(self.out), read_log(self.out)
        images = len(table["image"].unique())
        return BatchSummary(self.out / TABLE_NAME, images, len(table), 0, log.skipped, {}, log.notices)

    def _rows(self, model: Model, question: Question) -> Rows:
        rows = Rows()
        for start in range(0, len(self._items), _CHUNK_IMAGES):
            rows += compute_rows([model], self._items[start : start + _CHUNK_IMAGES], question, faithfulness=False)
        if not rows.by_image:
            raise InputError(next(iter(rows.skipped.values())))
        return rows

    @property
    def _has_table(self) -> bool:
        return (self.out / TABLE_NAME).exists()

    @contextmanager
    def _writing(self) -> Iterator[BatchStore]:
        if not self.has_begun:
            check_batch_folder(self.out, self._force)
        try:
            with (store := BatchStore(self.out)).locked():
                yield store
        except OSError as error:
            raise InputError(f"Cannot write to {self.out}: {error.strerror or error}.") from error

    def _write(self, table: pa.Table) -> None:
        """The findings and the report would be about the table before."""
        keep_edited_report(self.out, force=False)
        for name in (FINDINGS_NAME, REPORT_NAME):
            (self.out / name).unlink(missing_ok=True)
        pq.write_table(table, sink := pa.BufferOutputStream())
        write_atomically(self.out / TABLE_NAME, sink.getvalue().to_pybytes())

    def _begin(self, store: BatchStore, settings: BatchSettings, step: int) -> None:
        """Goes on from what an earlier run has stored, if that is of the same images and the same question."""
        for item in self._items:
            with suppress(InputError):  # Its rows say why.
                picture = item.photo().preview
                small = picture.resize(scaled_size(picture.size, _PHOTO_SIDE))
                self._photos[item.name] = base64.b64encode(jpeg_bytes(small)).decode()
        if self._force:
            keep_edited_report(self.out, force=True)
            store.clear()
        if (self.out / SETTINGS_NAME).exists() and (self._has_table or store.images):
            earlier = read_settings(self.out)
            asked = [(one.question, one.models, one.preprocessing) for one in (earlier, settings)]
            if read_log(self.out).photos != self._photos or asked[0] != asked[1]:
                raise AnotherBatch(
                    f"{self.out} holds a batch or a recording with other images or settings. "
                    "Choose another folder, or start afresh with force=True."
                )
            self._set_aside_after(step)
        store.begin(settings, None)

    def _set_aside_after(self, step: int) -> None:
        """A run that starts again from an earlier step is another run from there on. The old one is kept whole."""
        table = read_table(self.out)
        if len(kept := table.filter(pc.field("step") <= step)) < len(table):
            folder = next(path for at in itertools.count(1) if not (path := self.out / f"earlier-{at}").exists())
            folder.mkdir()
            for name in BATCH_FILES:
                shutil.copyfile(self.out / name, folder / name)
            self._write(kept)
            warnings.warn(f"{self.out} had steps after {step}. That recording is kept in {folder}.", stacklevel=1)


def _too_many() -> InputError:
    return InputError(f"A recorder takes up to {MOST_IMAGES} images, since it runs them at every step. Give it a few.")
