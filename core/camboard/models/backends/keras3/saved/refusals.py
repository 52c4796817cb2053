"""The errors for Keras files that camboard will not load. Where a recipe could load the file, the error shows it."""

import keyword
from pathlib import Path

from camboard.errors import InputError
from camboard.models.backends.keras3.saved.hdf5 import bare_operations
from camboard.models.backends.keras3.saved.reading import SavedFile
from camboard.models.backends.keras3.saved.vetting import Refused, parts_of
from camboard.models.loading.spec import MAX_MODEL_BYTES
from camboard.util.files import read_bytes
from camboard.util.text import listed

_BUILD = "model = build_my_model()  # your own code, with the same layers frozen as when it was saved"
# Keras does not do this in `set_weights`, nor for nested models when it reads the weights of a `model.h5`.
_APPLY_STATISTICS = [
    "for layer in model._flatten_layers():",
    "    if isinstance(layer, keras.layers.Normalization):",
    "        layer.finalize_state()  # or it may ignore its loaded mean and variance",
]
_HARD_SIGMOID = "# Keras 3 changed hard_sigmoid. Keras 2's is: lambda x: keras.ops.clip(0.2 * x + 0.5, 0, 1)"


def needs_rebuilding(saved: SavedFile, problem: str) -> InputError:
    """For a file whose weights are good, but whose model the user must build. `problem` follows the file's name."""
    if any("\\" in path or "/_layer_checkpoint_dependencies" in path for path in saved.datasets):
        return InputError(
            f"{saved.path.name} {problem}. Keras 3 cannot read its weights either, as Keras 2 lays them out on Windows "
            'and in version 2.13. Where it was made, save it again with model.save("model.h5").'
        )
    imports, path = _readable_path(saved)
    notes = [_HARD_SIGMOID] if saved.before_keras3 and "'hard_sigmoid'" in str(saved.config) else []
    lines = [*notes, _BUILD, f"model.load_weights({path})", *_after_loading(saved)]
    message = f"{saved.path.name} {problem}. Build the model with Keras 3, and load these weights, in a recipe:"
    return InputError(message + _recipe(imports, lines))


def needs_trust(saved: SavedFile, refused: list[Refused]) -> InputError:
    """For a Keras 3 file that Keras can load only by running code: the file's own, or the user's classes."""
    holds = listed([part.description for part in refused])
    problem = f"holds {holds}, which camboard will not build from a file alone"
    if not saved.zipped and any(bare_operations(saved.config)):  # which Keras cannot read back from HDF5
        return needs_rebuilding(saved, problem)
    imports, path = _readable_path(saved)
    names = [part.custom_name for part in refused if part.custom_name]
    custom = ", ".join(f"{name!r}: {_identifier(name)}" for name in names)
    lines = [
        f"custom_objects = {{{custom}}}" + ("  # import or define these above" if names else ""),
        f"model = keras.saving.load_model({path}, custom_objects, compile=False, safe_mode=False)",
    ]
    if any(part["class_name"] == "Lambda" for part in parts_of(saved.config)):
        lines.append("# If that fails, as it does where a Lambda uses an outside name such as tf, do this instead:")
        lines += [f"# {_BUILD}", f"# model.load_weights({path})"]
    recipe = _recipe(imports, lines + _after_loading(saved))
    return InputError(f"{saved.path.name} {problem}. If you trust it, load it in a recipe:{recipe}")


def saved_model_folder(folder: Path) -> InputError:
    """For a TensorFlow SavedModel, which `model.save("name")` wrote in Keras 2."""
    message = (
        f"{folder.name} is a TensorFlow SavedModel, whose layers Keras 3 cannot read. "
        "Where it was made, save the model again as an .h5 or .keras file."
    )
    # Only Keras 2 stores this attribute, and with it the list of all weights in their layers' order.
    if b"regularization_losses" not in read_bytes(folder / "saved_model.pb", MAX_MODEL_BYTES):
        return InputError(message)
    lines = [
        "model = build_my_model()  # your own code",
        f"saved = tf.saved_model.load({folder.name!r})",
        "model.set_weights([variable.numpy() for variable in saved.variables])",
        *_APPLY_STATISTICS,
    ]
    recipe = _recipe(["tensorflow as tf"], lines)
    return InputError(f"{message} Or, if you trust it, build the model with Keras 3 in a recipe:{recipe}")


def _readable_path(saved: SavedFile) -> tuple[list[str], str]:
    """The imports and the expression for a path to the file. Keras goes by its name, so a misnamed one is copied."""
    name = saved.path.name
    if saved.zipped:
        suffix, fits = ".keras", name.endswith(".keras")
    elif saved.lists_layers:
        suffix, fits = ".h5", name.endswith((".h5", ".hdf5")) and not name.endswith(".weights.h5")
    else:
        suffix, fits = ".weights.h5", name.endswith(".weights.h5")
    if fits:
        return [], repr(name)
    return ["shutil"], f"shutil.copy({name!r}, {f'{name}.copy{suffix}'!r})"


def _after_loading(saved: SavedFile) -> list[str]:
    """The lines that a model needs once Keras has loaded this file's weights into it."""
    has_statistics = any(name.rsplit("/", 1)[-1].startswith("variance") for name in saved.datasets)
    return _APPLY_STATISTICS if saved.lists_layers and has_statistics else []


def _identifier(registered_name: str) -> str:
    """The Python name of a custom object. The file chooses it, so anything but a plain name is kept out of a recipe."""
    name = registered_name.rsplit(">", 1)[-1]
    return name if name.isidentifier() and not keyword.iskeyword(name) else "MyClass"


def _recipe(imports: list[str], lines: list[str]) -> str:
    """The text of a recipe. It suggests no --preprocess, since a Keras model often scales its own input."""
    head = "".join(f"import {module}\n" for module in [*imports, "keras"])
    body = "".join(f"\n    {line}" for line in [*lines, "return model"])
    return f"\n\n# recipe.py; use it in the model's folder as: -m recipe.py:load\n{head}\ndef load():{body}"
