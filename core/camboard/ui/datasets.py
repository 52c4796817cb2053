"""The batches that the Dataset page can show."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from camboard.batch.dataset import Dataset, read_dataset
from camboard.batch.job import run_batch
from camboard.batch.store import TABLE_NAME
from camboard.data.images import load_photo
from camboard.explain.study import Question
from camboard.models.loading.entries import matched_recipes
from camboard.samples import sample, write_sample_folder
from camboard.ui.server import POOL
from camboard.ui.session import current_session
from camboard.ui.show import text
from camboard.ui.work import identity, remembered
from camboard.util.progress import Progress


def stored_dataset(out: Path) -> Dataset:
    table = out / TABLE_NAME
    return remembered(
        "dataset", lambda: (out, table.exists() and table.stat().st_mtime_ns), lambda _: read_dataset(out)
    )


def sample_dataset() -> Dataset:
    """The visitor's models over crops of the sample photos."""
    session = current_session()
    study = replace(session.study, photo=sample("cat"), question=Question(crop=session.question.crop))

    def run(progress: Progress) -> Dataset:
        folder = session.workspace.new_folder()
        write_sample_folder(images := folder / "sample crops")
        load = partial(POOL.load, progress=progress)
        done = run_batch(images, study.recipes, folder / "out", study.question, load=load, progress=progress)
        for model, why in done.failures.items():
            text(f"{model} is left out. {why}", "warning")
        return read_dataset(folder / "out")

    return remembered("dataset", lambda: identity(study), run)


def choose_image(dataset: Dataset, name: str) -> None:
    """Makes one of the batch's images the study, with the batch's models and settings."""
    session = current_session()
    session.show_photo(load_photo(dataset.paths[name]))
    recipes, missing = matched_recipes(dataset.settings.models, list(session.workspace.recipes.values()))
    session.choose(recipes or None, dataset.settings.question)
    session.messages += [f"To see {entry.name} here too, start camboard with it as -m." for entry in missing]
