"""Loads `hf:OWNER/NAME`. Only safetensors are downloaded, and no code of the repository's is ever run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import constants, list_repo_files, snapshot_download

from camboard.errors import InputError
from camboard.models.backends.pytorch.generators import PrivateGenerator
from camboard.models.backends.pytorch.wrapping import wrap_network
from camboard.models.loading.downloads import downloading
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.spec import ModelSpec
from camboard.util.arrays import digest
from camboard.util.text import listed

_SETTINGS = ("*.json", "*.txt", "*.model")  # configurations and vocabularies
_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
_VOCABULARIES = (("tokenizer.json",), ("*.model",), ("vocab.txt",), ("vocab.json", "merges.txt"))  # any one will do
# The endings of the classes whose output camboard can read. A bare "Model" gives an embedding.
_HEADS = (
    "ForImageClassification",
    "WithTeacher",
    "ForObjectDetection",
    "ForSemanticSegmentation",
    "ForDepthEstimation",
)
_BARE = ("Model", "WithProjection")


def fetch(spec: ModelSpec) -> Path:
    """Downloads the model unless it is here already, and gives its folder. Weights come last, as they are large."""
    # The cache first: asking the hub whether a file is current takes long when there is no network.
    home = Path(constants.HF_HUB_CACHE) / f"models--{spec.architecture.replace('/', '--')}"
    if (revision := home / "refs/main").is_file() and _is_complete(folder := home / "snapshots" / revision.read_text()):
        return folder
    with downloading(spec.name, "huggingface.co", "load it in a recipe"):
        folder = Path(snapshot_download(spec.architecture, allow_patterns=list(_SETTINGS), ignore_patterns="*/*"))
        if not _has_processor(folder):
            list_repo_files(spec.architecture)  # fails if the hub was out of reach, where the cache answers in silence
    _model_class(spec, folder)
    with downloading(spec.name, "huggingface.co", "load it in a recipe"):
        snapshot_download(spec.architecture, allow_patterns=[*_SETTINGS, *_WEIGHTS], ignore_patterns="*/*")
    if not _has_weights(folder):
        raise InputError(f"{spec.name} has no safetensors, and other weights can run code. Load it in a recipe.")
    return folder


def load(spec: ModelSpec, device: str) -> LoadedModel:
    """Builds the model with its own processor and labels. Raises InputError unless all its weights are in the file."""
    folder = fetch(spec)
    options = {"use_safetensors": True, "trust_remote_code": False, "local_files_only": True, "dtype": "float32"}
    with PrivateGenerator(), _quietly():
        network, report = _model_class(spec, folder).from_pretrained(folder, output_loading_info=True, **options)
    missing = sorted(report["missing_keys"])
    if missing and all(key.startswith("pooler.") for key in missing):
        network.pooler = None  # it was never trained, so the tokens are the embedding
    elif missing:
        raise InputError(f"{spec.name} has no weights for {listed(missing)}, so its maps would be random.")
    architecture = digest(spec.name, folder.name, transformers.__version__)
    return wrap_network(network.eval(), None, device).describe(architecture=architecture)


@contextmanager
def _quietly() -> Iterator[None]:
    """Holds back transformers' table of spare weights. Missing ones, which matter, are checked here."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(transformers.logging.ERROR)
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


def _is_complete(folder: Path) -> bool:
    """Whether all that the model needs is here. The cache fills file by file, with only what each program asked for."""
    if not (_has_weights(folder) and _has_processor(folder) and (folder / "config.json").is_file()):
        return False
    if not {"text_config", "text_config_dict"} & json.loads((folder / "config.json").read_bytes()).keys():
        return True
    has_vocabulary = any(all(any(folder.glob(name)) for name in names) for names in _VOCABULARIES)
    return has_vocabulary and (folder / "tokenizer_config.json").is_file()


def _has_processor(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("preprocessor_config.json", "processor_config.json"))


def _has_weights(folder: Path) -> bool:
    if (index := folder / "model.safetensors.index.json").is_file():
        return all((folder / name).is_file() for name in json.loads(index.read_bytes())["weight_map"].values())
    return (folder / "model.safetensors").is_file()


def _model_class(spec: ModelSpec, folder: Path) -> Any:
    """The class of transformers' own that the configuration names. Raises InputError if camboard cannot explain it."""
    config = json.loads((folder / "config.json").read_bytes()) if (folder / "config.json").is_file() else {}
    if "pretrained_cfg" in config and spec.architecture.startswith("timm/"):
        raise InputError(f"{spec.name} is one of timm's. Write timm:{spec.architecture.removeprefix('timm/')}.")
    if not _has_processor(folder):
        raise InputError(f"{spec.name} has no image processor, so it is no model of images that camboard can load.")
    name = str(next(iter(config.get("architectures") or ()), "no architecture"))
    if not name.endswith((*_HEADS, *_BARE)) or "EncoderDecoder" in name:
        raise InputError(
            f"{spec.name} is a {name}. camboard loads classifiers, and models of embeddings, image and text, "
            "detection, segmentation and depth. For another, write a recipe and give a `target` function."
        )
    if not hasattr(transformers, name):
        raise InputError(f"{spec.name} needs code of its own ({name}), which camboard never runs. Load it in a recipe.")
    return getattr(transformers, name)
