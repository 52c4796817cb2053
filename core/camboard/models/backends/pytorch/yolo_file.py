"""Loads `yolo:best.pt`. The file is a pickle, which can run code, so it is trusted like a recipe."""

import importlib
import os
import shutil
import sys
import tempfile
from typing import Any

import cv2
import numpy as np
from PIL import Image

from camboard.errors import InputError, describe
from camboard.models.backends.pytorch.wrapping import wrap_network
from camboard.models.backends.pytorch.yolo import is_yolo
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.spec import ModelSpec
from camboard.models.locks import IMPORT_LOCK, recipe_running


def load(spec: ModelSpec, device: str) -> LoadedModel:
    """Loads the spec's file with ultralytics."""
    assert spec.path
    tasks = import_ultralytics()
    # Early releases have the same function under another name.
    read = getattr(tasks, "load_checkpoint", None) or tasks.attempt_load_one_weight
    with tempfile.TemporaryDirectory() as folder, recipe_running():
        # It gets a copy with a plain name. For a name such as yolov5s.pt, it would download another model instead.
        copy = shutil.copyfile(spec.path, f"{folder}/weights.pt")
        try:
            network, _ = read(copy)
        except Exception as error:
            cause = describe(error).replace(copy, spec.path.name)
            raise InputError(f"ultralytics cannot load {spec.path.name} ({cause}).") from error
    if not is_yolo(network):
        raise InputError(f"{spec.path.name} holds a {type(network).__name__}, which is no YOLO. Load it in a recipe.")
    return wrap_network(network, None, device)


def import_ultralytics() -> Any:
    """Imports ultralytics' networks, and undoes what that does to the process. Raises InputError if it is missing.

    Left to itself, it would go online, and install a package whenever Pillow is given a file that is no image.
    """
    with IMPORT_LOCK, np.printoptions():
        environment, open_image, threads = dict(os.environ), Image.open, cv2.getNumThreads()
        try:
            if "ultralytics" not in sys.modules:
                os.environ.update({"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"})
            return importlib.import_module("ultralytics.nn.tasks")
        except ImportError as error:
            raise InputError(
                f"A yolo: model needs the package ultralytics, which cannot be imported ({describe(error)}). "
                "Install it with: pip install ultralytics-opencv-headless"
            ) from error
        finally:
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment)
            Image.open = open_image
            cv2.setNumThreads(threads)
