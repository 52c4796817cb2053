"""Saves each architecture of `sweep.py` with five classes, loads the file, and compares it with the live model.

The logits must equal those that the framework itself gives, and the maps those of the live model.
"""

import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from sweep import IMAGE, run, torch_model

import camboard

CLASSES, TOLERANCE = 5, 1e-3


def torch_files(library, name, folder):
    model, _ = torch_model(library, name, CLASSES)
    state = {key: tensor.contiguous() for key, tensor in model.state_dict().items()}
    safetensors.torch.save_file(state, folder / "w.safetensors")
    torch.save({"epoch": 3, "state_dict": {f"model.{key}": state[key] for key in state}}, folder / "w.ckpt")
    files = [camboard.model(f"{library}:{name}@{path}", transform_input=False) for path in sorted(folder.iterdir())]
    return model, files, lambda x: model(torch.tensor(x)[None])[0].detach().numpy()


def keras_files(_, name, folder):
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classes=CLASSES, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    side = model.input_shape[1] or 224
    pixels = np.asarray(IMAGE.resize((side, side)), np.float32)[None]
    model(np.concatenate([pixels, pixels[:, ::-1]]), training=True)
    for suffix in ("keras", "h5"):
        model.save(folder / f"m.{suffix}")
    files = [camboard.model(path, preprocess="raw") for path in sorted(folder.iterdir())]
    return camboard.model(model, preprocess="raw"), files, lambda x: np.asarray(model(x.transpose(1, 2, 0)[None]))[0]


def error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max() if found.shape == expected.shape else np.inf


def check(library, name):
    with tempfile.TemporaryDirectory() as folder:
        live, files, logits_of = (keras_files if library == "keras" else torch_files)(library, name, Path(folder))
        try:
            expected, *loaded = (camboard.compare(IMAGE, [one], classes=1, cache=False) for one in (live, *files))
        except camboard.InputError as refusal:
            print(f"| {library}:{name} | FAILED | {str(refusal).splitlines()[0]} |")
            return False
    logits = max(error(one.cell().capture.prediction.logits, logits_of(one.cell().input.tensor)) for one in loaded)
    maps = max(error(a.map, b.map) for one in loaded for a, b in zip(one.cells, expected.cells, strict=True))
    passed = logits < TOLERANCE and maps < TOLERANCE
    print(f"| {library}:{name} | {logits:.0e} | {maps:.0e}{'' if passed else ' FAILED'} |")
    return passed


run(check, ["model", "largest logit error", "largest map error"])
