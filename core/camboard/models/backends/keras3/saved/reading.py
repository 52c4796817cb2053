"""Opens a saved Keras file by what it holds, whatever it is called, and checks that it keeps to itself."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from camboard.errors import InputError
from camboard.models.loading.spec import MAX_MODEL_BYTES
from camboard.util.files import check_archive, check_size


@dataclass(frozen=True)
class SavedFile:
    """An open Keras file. Nothing in it has been built."""

    path: Path
    zipped: bool  # the zip format of `.keras`, and not a bare HDF5 file
    version: str  # of the Keras that wrote it; empty if the file does not say
    config: Any  # the model's description; None if the file holds only weights
    store: h5py.File
    datasets: dict[str, h5py.Dataset]  # every array in the store, by its path

    @property
    def before_keras3(self) -> bool:
        """Whether Keras 2, or one older still, wrote it."""
        return self.version.startswith(("0.", "1.", "2."))

    @property
    def lists_layers(self) -> bool:
        """Whether the weights are laid out as in `model.h5`, and not as in `.keras` and `.weights.h5` files."""
        return "model_weights" in self.store or "layer_names" in self.store.attrs or "layer_names0" in self.store.attrs


@contextmanager
def opened(path: Path) -> Iterator[SavedFile]:
    """Opens the file for the length of a block. Raises InputError if it is damaged, too large or not self-contained."""
    check_size(path.name, path.stat().st_size, MAX_MODEL_BYTES)
    with ExitStack() as stack:
        try:
            saved = _open_hdf5(path, stack) if h5py.is_hdf5(path) else _open_zip(path, stack)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile) as error:
            raise damaged(path) from error
        yield saved


def damaged(path: Path) -> InputError:
    """The error for a file that no version of Keras could read."""
    return InputError(f"{path.name} is damaged, truncated or not a saved Keras model.")


def text(value: Any) -> str:
    """An HDF5 attribute as text. Older files store bytes."""
    return value.decode() if isinstance(value, bytes) else str(value)


def _open_hdf5(path: Path, stack: ExitStack) -> SavedFile:
    store = stack.enter_context(h5py.File(path))
    datasets = _checked_datasets(store, path)
    config = json.loads(store.attrs["model_config"]) if "model_config" in store.attrs else None
    return SavedFile(path, False, text(store.attrs.get("keras_version", "")), config, store, datasets)


def _open_zip(path: Path, stack: ExitStack) -> SavedFile:
    names = check_archive(path, MAX_MODEL_BYTES)
    with zipfile.ZipFile(path) as archive:
        # HDF5 seeks back and forth, and each step back in a zip's member would read it again from its start.
        store = stack.enter_context(h5py.File(io.BytesIO(archive.read("model.weights.h5"))))
        config = dict(json.loads(archive.read("config.json")))
        metadata = dict(json.loads(archive.read("metadata.json"))) if "metadata.json" in names else {}
    return SavedFile(path, True, str(metadata.get("keras_version", "")), config, store, _checked_datasets(store, path))


def _checked_datasets(store: h5py.File, path: Path) -> dict[str, h5py.Dataset]:
    """The file's arrays. Refuses a file that points at other files, or that would unpack to more than the size limit.

    A small file can declare far more data than it contains.
    """
    links: dict[str, Any] = {}
    store.visititems_links(links.__setitem__)
    outside = InputError(f"{path.name} refers to data in other files, which camboard will not read.")
    if not all(isinstance(link, h5py.HardLink) for link in links.values()):
        raise outside
    datasets = {name: item for name in links if isinstance(item := store[name], h5py.Dataset)}
    if any(dataset.external or dataset.is_virtual for dataset in datasets.values()):
        raise outside
    check_size(f"{path.name}, unpacked,", sum(dataset.nbytes for dataset in datasets.values()), MAX_MODEL_BYTES)
    return datasets
