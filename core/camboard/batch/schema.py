"""What a batch's files contain: the columns of its table, and the fields of its JSON files."""

from typing import Literal

import pyarrow as pa

from camboard.batch.concepts.results import FoundConcepts
from camboard.batch.layer_similarity import LayerSimilarity
from camboard.batch.shortcuts.results import Repair, Search
from camboard.data.windowing import Window
from camboard.explain.study import Question
from camboard.models.loading.entries import ModelEntry
from camboard.util.versioned import StoredValue

FORMAT = 1
# Of the settings:
NOT_OF_ROWS = ("classes", "assumed", "split", "groups", "shortcuts", "repair", "concepts", "min_agreement")
MASK_SIDE = 96  # of the few masks that are kept to be shown
MAP_SIDE = 14  # each map is stored at this height and width, as it is drawn on the photo
# The table's columns. docs/folders.md says what each one means.
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("image", "label", "model", "layer", "method")),
        *((name, pa.int32()) for name in ("depth", "class_slot", "class")),
        ("class_label", pa.string()),
        ("probability", pa.float64()),
        ("prediction", pa.int32()),
        ("prediction_label", pa.string()),
        ("prediction_probability", pa.float64()),
        ("correct", pa.bool_()),
        *((name, pa.float64()) for name in ("agreement", "concentration", "peak")),
        *((name, pa.float64()) for name in ("faithfulness", "deletion", "insertion", "drop", "increase")),
        ("note", pa.string()),
        ("map", pa.list_(pa.float32())),
        ("changes", pa.string()),
        ("value", pa.float64()),
        *((name, pa.float64()) for name in ("faithfulness_random", "faithfulness_centre", "on_object", "object_area")),
        ("pointing", pa.bool_()),
        ("file_hash", pa.string()),
        ("error", pa.float64()),
        ("label_index", pa.int32()),
        ("label_title", pa.string()),
        *((name, pa.list_(pa.float32())) for name in ("prediction_map", "label_map")),
        *((name, pa.float64()) for name in ("agreement_with_first", "gap_to_first")),
        ("step", pa.int64()),
        ("split", pa.string()),
    ]
)
# A part has two more: the stamp of the image's file, and the mean of each of the layer's channels.
PART_SCHEMA = SCHEMA.append(pa.field("stamp", pa.string())).append(pa.field("features", pa.list_(pa.float32())))


class BatchSettings(StoredValue):
    """What a batch's rows were made from, stored as batch.json. A batch resumes only if all of it is the same."""

    format: Literal[1] = 1
    folder: str  # the base name of the images' folder
    models: list[ModelEntry]
    weights: list[str]  # the digest of each model's weights
    preprocessing: list[str]  # each model's, in words
    question: Question
    faithfulness: bool  # whether deletion and insertion are measured too
    window: Window | None = None  # the one that the user gave
    code: list[str | None] = []  # the digest of each model's code, where that is known
    series: dict[str, list[str]] = {}  # the names of the models that each pattern stood for, in order
    # The rest do not change a row, and so may differ when it resumes.
    classes: list[str] = []  # each model's first few, in words
    assumed: list[str] = []  # the models whose input's size or scaling is only assumed
    split: str | None = None  # the one that the user chose for the verdict
    groups: list[str] = []  # the table's columns that came from the metadata
    shortcuts: bool = False  # whether a search was asked for
    repair: bool = False  # likewise
    concepts: bool = False  # likewise
    min_agreement: float | None = None  # with the first model, that every other must reach in every class

    @property
    def of_rows(self) -> str:
        """What the rows depend on, as a text."""
        return self.model_dump_json(exclude=set(NOT_OF_ROWS))


class BatchLog(StoredValue):
    """What a batch left out, and what its reader must know. It is stored as batch-log.json."""

    format: Literal[1] = 1
    failures: dict[str, str] = {}  # the models that were left out, and why
    skipped: dict[str, str] = {}  # the files that were left out, and why
    skipped_splits: dict[str, str] = {}  # the split of each of those that has one
    notices: list[str] = []
    row_notices: list[str] = []  # those that came with the rows, which a resumed run would not see again
    window: Window | None = None  # the one that the images with more than 8 bits share
    masks: dict[str, str] = {}  # those of a few images, each as MASK_SIDE × MASK_SIDE bits in hexadecimal
    photos: dict[str, str] = {}  # only in a recording of a training: each image as a small JPEG in base64


class Experiments(StoredValue):
    """What was measured over the whole batch, and is not in its table. It is stored as experiments.json."""

    format: Literal[1] = 1
    stamp: str = ""  # of the images, the masks and the settings, so that a search is not done twice
    search: Search | None = None
    layers: list[LayerSimilarity] = []
    repairs: list[Repair] = []
    concepts: FoundConcepts | None = None

    @property
    def is_searched(self) -> bool:
        """Whether the search for shortcuts has tried all that a new one would."""
        tried = {one.where for one in self.search.suspects} if self.search and self.search.has_looks else None
        return tried is not None and (self.concepts or FoundConcepts()).suspected.keys() <= tried
