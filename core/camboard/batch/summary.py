"""What `camboard.run_batch` returns."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from camboard.batch.concepts import choices
from camboard.batch.concepts.results import ModelConcepts
from camboard.batch.listing import unreadable
from camboard.batch.store import read_experiments
from camboard.errors import InputError
from camboard.models.names import short_names
from camboard.util.output_folder import REPORT_NAME
from camboard.util.text import counted, listed


@dataclass(frozen=True, repr=False)
class BatchSummary:
    """What a batch did and what it left out, as `camboard.run_batch` returns it."""

    table: Path
    images: int  # those that are in the table
    rows: int
    resumed: int  # images that an earlier run had finished
    skipped: dict[str, str]  # the files that were left out, and why
    failures: dict[str, str]  # the models that were left out, and why
    notices: list[str]  # what a reader must know to compare the models fairly
    findings: Sequence[str] = ()  # the sentences that the report leads with
    has_shortcut: bool = False  # whether one was proved in any model
    too_different: bool = False  # whether a model falls short of `min_agreement`

    def __repr__(self) -> str:
        left_out = f"{counted(len(self.skipped), 'file')} skipped, {counted(len(self.failures), 'model')} failed"
        return "\n  ".join(
            [f"<Batch: {self.rows} rows for {self.images} images in {self.table}; {left_out}>", *self.findings[:3]]
        )

    def _repr_html_(self) -> str:
        where = f"{self.rows} rows are in {self.table.name}, and the pictures in {self.table.with_name(REPORT_NAME)}."
        first_rows = self.to_dataframe()[["image", "label", "model", "layer", "class_label", "probability"]].head()
        return "".join(f"<p>{html.escape(text)}</p>" for text in (*self.findings, where)) + first_rows.to_html()

    def to_dataframe(self) -> pd.DataFrame:
        """The table, with a row for each image, model, layer, method and class."""
        return pd.read_parquet(self.table)

    @property
    def unreadable(self) -> dict[str, str]:
        """Those of the `skipped` files that were meant as images."""
        return unreadable(self.skipped)

    def concepts(self, model: str | None = None) -> ModelConcepts:
        """The concepts of the model of this name, or of the first. Raises InputError if it has none."""
        if not (found := read_experiments(self.table.parent).concepts):
            raise InputError("This batch has no concepts. Run it with concepts=True.")
        models, names = choices.with_names(found, self.table.parent).models, short_names(found.models)
        if own := [own for name, own in models.items() if model in (None, name, names[name])]:
            return own[0]
        others = [f"The models with concepts are {listed(names.values())}."] if names else []
        raise InputError(" ".join([*others, *found.left_out]))

    def name_concept(self, number: int, name: str, model: str | None = None) -> None:
        """Gives a concept a name, which is kept. The report has it once the batch is run again."""
        choices.name_concept(self.table.parent, self.concepts(model), number, name)

    def suspect_concept(self, number: int, model: str | None = None) -> None:
        """Marks a concept to be tried as a shortcut, when the batch is run again with `shortcuts=True`."""
        choices.suspect_concept(self.table.parent, self.concepts(model), number)
