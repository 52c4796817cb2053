"""Loads a `.pt2` file, which `torch.export` writes. Loading one can run code, so it is trusted like a recipe."""

import warnings
from typing import Any

import torch

from camboard.data.preprocessing import Preprocessing
from camboard.errors import InputError, describe
from camboard.models.backends.pytorch.wrapping import wrap_network
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.spec import ModelSpec
from camboard.util.arrays import digest


def load(spec: ModelSpec, device: str) -> LoadedModel:
    """Loads the spec's file. It must have been exported in eval mode, and must accept a batch of one image."""
    path = spec.path
    assert path
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            program = torch.export.load(file)
            model: Any = torch.export.unflatten(program)  # only this form calls its modules
    except Exception as error:
        raise InputError(f"{path.name} is damaged or not an exported PyTorch model ({describe(error)}).") from error
    if any(_trains(node) for node in program.graph.nodes):
        raise InputError(f"{path.name} was exported in training mode. Call model.eval() before torch.export.export.")
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    shape = [side if isinstance(side, int) else 224 for side in inputs[0].meta["val"].shape]
    if len(inputs) != 1 or len(shape) != 4:
        raise InputError(f"{path.name} does not take one batch of images.")
    model.check_input_constraints = False  # they pin the example's batch size even where the graph does not
    for module in model.modules():
        module.training = False
    if isinstance(examples := inputs[0].meta["val"].shape[0], int) and examples > 1:
        try:
            model(torch.zeros(1, *shape[1:]).to(next(model.parameters())))
        except Exception as error:
            raise InputError(f"{path.name} takes only batches of {examples}. Export it with one image.") from error
    assumed = () if all(isinstance(side, int) for side in inputs[0].meta["val"].shape[2:]) else ("size",)
    preprocess = Preprocessing((shape[2], shape[3]), channels=shape[1], assumed=assumed)
    code = [str(node.format_node()) for node in program.graph.nodes]
    return wrap_network(model, None, device).describe(preprocess=preprocess, architecture=digest(code))


def _trains(node: Any) -> bool:
    """Whether this node of an exported graph is a dropout or a BatchNorm that is fixed in training mode."""
    schema = getattr(node.target, "_schema", None)
    if schema is None or not any(word in schema.name for word in ("batch_norm", "dropout")):
        return False
    arguments = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False))
    training = arguments.get("training", arguments.get("train", schema.name.endswith("legit_functional")))
    return bool(training and arguments.get("p", 1) and arguments.get("running_mean", True) is not None)
