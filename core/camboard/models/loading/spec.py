"""Parses specs, the text that users type to name a model. Parsing touches no file and imports no framework."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Literal

from camboard.errors import InputError
from camboard.models.settings import Settings

Kind = Literal["library", "checkpoint", "ported", "keras-file", "exported", "onnx", "yolo", "recipe", "example"]

# A name may have no colon or slash, because timm would read `local-dir:` and `hf-hub:` as places to load from.
_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,120}"
LIBRARY_SPEC = re.compile(rf"(timm|torchvision|keras):({_NAME})(?:@(.+))?")
# A timm name without its library, as in resnet34 or resnet34.a1_in1k. Its tag tells it from a file's suffix.
_BARE_NAME = re.compile(r"[a-z][a-z0-9_]{2,80}(\.\w*(_|in\d\d?k)\w*)?(@.+)?", re.ASCII)
_HUGGING_FACE = re.compile(rf"hf:({_NAME}/{_NAME})")
RECIPE_SPEC = re.compile(r"(.+\.py):([^\W\d]\w*)(?:@(.+))?")
EXAMPLES = (
    "tutorial",
    "trained_head",
    "seeded_head",
    "training_crop",
    "dropout",
    "batch_statistics",
    "gpu_order",
    "honest_head",
    "tag_head",
)
WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".tar")
KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
AUTO = "auto"  # as a checkpoint's architecture: the one that the file names
MAX_MODEL_BYTES = 4_000_000_000


@dataclass(frozen=True)
class ModelSpec:
    """A parsed spec, which says where a model comes from. `str` gives its text again. These are the kinds:

    - "library": `timm:resnet18` or `hf:facebook/dinov2-small`, with the library's pretrained weights.
    - "checkpoint": `timm:resnet18@best.pt`, a library's architecture with the user's weights.
    - "ported": `keras:VGG16@timm:vgg16.tv_in1k`, a Keras architecture with timm's weights.
    - "keras-file": `model.keras` or `model.h5`.
    - "exported": `model.pt2`, written by `torch.export`.
    - "onnx": `model.onnx`.
    - "yolo": `yolo:best.pt`, a checkpoint of Ultralytics YOLO's.
    - "recipe": `file.py:function`, or `file.py:function@best.pt` with weights to load into its model.
    - "example": `example:tutorial`, a recipe that comes with camboard.
    """

    kind: Kind
    library: str = ""  # "timm", "torchvision", "keras" or "hf"; empty if the spec names no library
    architecture: str = ""  # the model's name in that library
    path: Path | None = None
    member: str = ""  # a recipe's function, an example's name, or the timm model whose weights are ported
    answers: Settings = field(default_factory=Settings)  # on what a checkpoint cannot show; no part of the text
    script: Path | None = None  # a recipe's own file, if `path` is that of its weights
    is_upload: bool = False  # it came from a browser, and so must reach no other file

    @property
    def local(self) -> bool:
        """Whether it reads a file of the user's. Only the command line and Python may name those."""
        return self.path is not None

    @property
    def name(self) -> str:
        """The spec's text with only the base name of its file, so that it can be shown and stored."""
        return self.name_in("")

    def name_in(self, folder: str) -> str:
        """As `name`, with this before the file's base name, as in "a/"."""
        return self._written(folder + PureWindowsPath(self.path or "").name, PureWindowsPath(self.script or "").name)

    def __str__(self) -> str:
        return self._written(str(self.path), str(self.script))

    def _written(self, path: str, script: str) -> str:
        head = f"{self.library}:{self.architecture}"
        forms = {
            "library": head,
            "checkpoint": f"{head}@{path}",
            "ported": f"{head}@timm:{self.member}",
            "yolo": f"yolo:{path}",
            "recipe": f"{script}:{self.member}@{path}" if self.script else f"{path}:{self.member}",
            "example": f"example:{self.member}",
        }
        return forms.get(self.kind, path)


def parse_spec(text: str) -> ModelSpec:
    """Reads a spec from its text. Raises InputError, saying what to write instead, if it names no model.

    >>> parse_spec("timm:resnet18@runs/best.ckpt").name
    'timm:resnet18@best.ckpt'
    >>> parse_spec("resnet34").name
    'timm:resnet34'
    """
    text = text.strip()
    if not text.isprintable():
        raise InputError(f"{text[:80]!r} is not a model: it holds control characters.")
    if match := LIBRARY_SPEC.fullmatch(f"timm:{text}" if _BARE_NAME.fullmatch(text) else text):
        library, architecture, weights = match.groups()
        if weights is None:
            return ModelSpec("library", library, architecture)
        if library != "keras":
            return ModelSpec("checkpoint", library, architecture, _path(weights))
        if architecture.upper().startswith("VGG") and re.fullmatch(f"timm:{_NAME}", weights):
            return ModelSpec("ported", library, architecture, member=weights.removeprefix("timm:"))
        raise InputError("A Keras architecture takes other weights only as keras:VGG16@timm:vgg16.tv_in1k (VGG only).")
    if match := _HUGGING_FACE.fullmatch(text):
        return ModelSpec("library", "hf", match[1])
    if text.startswith("hf:"):
        raise InputError(
            "A Hugging Face model is named hf:OWNER/NAME, as in hf:facebook/dinov2-small. For a folder of your own, "
            "write a recipe that returns its model and its processor."
        )
    if text.startswith("yolo:"):
        if not text.endswith(".pt"):
            raise InputError("A YOLO is named by its .pt file on this computer, as in yolo:best.pt.")
        return ModelSpec("yolo", path=_path(text.removeprefix("yolo:")))
    if text.startswith("example:"):
        if text.removeprefix("example:") not in EXAMPLES:
            raise InputError(f"There is no {text[:80]}. Choose from {', '.join(EXAMPLES)}.")
        return ModelSpec("example", member=text.removeprefix("example:"))
    if text.startswith(("timm:", "torchvision:", "keras:")):
        raise InputError(f"{text[:80]!r} is not one of that library's registered model names.")
    if match := RECIPE_SPEC.fullmatch(text):
        script, function, weights = match.groups()
        return ModelSpec(
            "recipe", path=_path(weights or script), member=function, script=_path(script) if weights else None
        )
    name, suffix = PureWindowsPath(text).name, PureWindowsPath(text).suffix.lower()
    if suffix in KERAS_SUFFIXES or suffix == ".pt2" or name == "saved_model.pb":
        return ModelSpec("exported" if suffix == ".pt2" else "keras-file", path=_path(text))
    if suffix == ".onnx":
        return ModelSpec("onnx", path=_path(text))
    if suffix == ".py":
        raise InputError(f"Name the recipe's function too: {name}:FUNCTION.")
    if suffix in WEIGHT_SUFFIXES:
        raise InputError(
            f"Weights need their architecture, as in timm:resnet18@{name}, or timm:auto@{name} if the file names "
            f"it{f', or yolo:{name} for Ultralytics YOLO' if suffix == '.pt' else ''}. "
            f"For a network of your own, name a function that builds it, as in net.py:build@{name}."
        )
    raise InputError(
        f"{name[:80]!r} is not a model. Write timm:NAME, torchvision:NAME, keras:NAME, hf:OWNER/NAME, "
        "timm:NAME@WEIGHTS, yolo:FILE.pt, a .keras, .h5, .pt2 or .onnx file, or FILE.py:FUNCTION. "
        "For a SavedModel folder, name the saved_model.pb in it."
    )


def uploaded_spec(path: Path, architecture: str) -> ModelSpec:
    """The spec for a file that came from a browser. Only files that cannot run code are accepted."""
    suffix = path.suffix.lower()
    if suffix in KERAS_SUFFIXES:
        return ModelSpec("keras-file", path=path)
    if suffix == ".onnx":
        return ModelSpec("onnx", path=path, is_upload=True)
    if suffix not in WEIGHT_SUFFIXES:
        raise InputError(
            f"Uploads are weights ({', '.join(WEIGHT_SUFFIXES)}), Keras models (.keras, .h5) or .onnx files. A recipe "
            "or a .pt2 file can run code, so it is named on the command line: camboard -m MODEL."
        )
    if re.match(r"\s*yolo", architecture, re.IGNORECASE):
        raise InputError("A YOLO's file can run code, so it is named on the command line: camboard -m yolo:best.pt.")
    named = parse_spec(architecture or f"timm:{AUTO}")
    if named.kind != "library" or named.library in ("keras", "hf"):
        raise InputError("Weights need their architecture, as in timm:resnet18 or torchvision:resnet50.")
    return ModelSpec("checkpoint", named.library, named.architecture, path)


def recipe_hint(loading: str, library: str = "torch") -> str:
    """The text of a short recipe, for an error about a model that camboard will not open by itself.

    `loading` is the statements that make `model`, separated by "; ", and `library` is what they need imported.
    """
    lines = "\n    ".join([*loading.split("; "), "return model"])
    usage = "# recipe.py; use it as: -m recipe.py:load"
    return f"\n\n{usage}\nimport {library}\n\ndef load():\n    {lines}"


def _path(text: str) -> Path:
    return (Path.home() / text[2:] if text.startswith("~/") else Path(text)).absolute()
