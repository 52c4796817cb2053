"""Runs a `.onnx` file through onnxruntime, which gives its scores and nothing else."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from camboard.data.geometry import WHOLE, Frame
from camboard.data.input_values import InputBatch, Order
from camboard.data.preprocessing import PRESETS, Preprocessing
from camboard.errors import InputError, describe
from camboard.models.backends.graph import Graph, Node
from camboard.models.backends.outputs.choosing import ActivationCall
from camboard.models.backends.outputs.reading import read_output
from camboard.models.backends.scorer import Pass, Scorer
from camboard.models.backends.wiring import OutputActivation
from camboard.models.loading.loaded import Description, LoadedModel
from camboard.models.loading.spec import ModelSpec
from camboard.models.locks import PASS_LOCK
from camboard.options import option
from camboard.util.arrays import Array, digest
from camboard.util.files import check_size

try:
    import onnx
    import onnxruntime
except ImportError as error:
    raise InputError('An ONNX model needs onnxruntime. In camboard\'s folder, run: pip install ".[onnx]"') from error

_MOST_BYTES = 2_000_000_000  # protobuf's own limit
_USUAL_SIDE = 224  # taken where the file leaves a side open
_ACTIVATIONS: dict[str, OutputActivation] = {"Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}
_KEEPS_VALUES = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "QuantizeLinear", "DequantizeLinear"}
_RANDOM = re.compile("Random|Bernoulli|Multinomial|Dropout")
_NAMES_A_FILE = {"EPContext", "Snpe"}  # operations whose attributes can point at one


class _OnnxGraph(Graph):
    """The file's own graph. A node is the name of a value."""

    def __init__(self, model: Any) -> None:
        self.makers = {name: step for step in model.graph.node for name in step.output}

    def parents(self, node: Node) -> Iterable[Node]:
        return [name for name in self.makers[node].input if name in self.makers]

    def operation(self, node: Node) -> str:
        return str(self.makers[node].op_type)

    def softmax(self, node: Node) -> None:
        return None

    def pooled_frame(self, node: Node) -> Frame:
        return WHOLE

    def logits_behind(self, name: str) -> tuple[OutputActivation, str] | None:
        """If a softmax or a sigmoid made this output: which it was, and the name of what went in."""
        while (step := self.makers.get(name)) and step.op_type in _KEEPS_VALUES:
            name = step.input[0]
        return (_ACTIVATIONS[step.op_type], step.input[0]) if step and step.op_type in _ACTIVATIONS else None


class OnnxScorer(Scorer):
    """Runs an ONNX model on the CPU. Its tensors are NumPy's."""

    channels_at = "first"
    libraries = ("onnx",)
    device = "cpu"

    def __init__(self, model: Any) -> None:
        self._graph, self._outputs = _OnnxGraph(model), [one.name for one in model.graph.output]
        # Probabilities saturate, so the logits behind them are asked for too.
        self._logits = {name: found for name in self._outputs if (found := self._graph.logits_behind(name))}
        added = {name for _, name in self._logits.values()}.difference(self._outputs)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(added))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors are raised as well
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # which would starve PyTorch
        self._digest = digest(data := model.SerializeToString())
        self.network = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        self.inputs = self.network.get_inputs()
        self._names: dict[int, str] = {}

    @property
    def output_names(self) -> Sequence[str]:
        """The file's names for its outputs."""
        return self._outputs

    def running(self, as_given: bool) -> AbstractContextManager[Any]:
        """The file fixes the mode, so this only takes the pass lock."""
        return PASS_LOCK

    def run(self, batch: InputBatch, gradients: bool = True) -> Pass:
        """Runs one forward pass, which has no gradients."""
        values = self._values(batch)
        self._names = {id(value): name for name, value in values.items()}
        seen = [ActivationCall(kind, values[before], values[name]) for name, (kind, before) in self._logits.items()]
        outputs = [values[name] for name in self._outputs]
        read = read_output(outputs if outputs[1:] else outputs[0], seen, self, self._graph, len(batch), batch.size)
        return Pass(read.logits, read.form, read.boxes, set(), self._graph, None, None, lambda *_: [])

    def _values(self, batch: InputBatch) -> dict[str, Any]:
        """Each output by its name. A file that fixes the size of its batch gets as many passes as that takes."""
        [given], names = self.inputs, [one.name for one in self.network.get_outputs()]
        kind = {"tensor(float)": "float32"}.get(given.type, given.type.removeprefix("tensor(").removesuffix(")"))
        tensors = np.rint(batch.arranged).clip(0, 255) if kind == "uint8" else batch.arranged
        size = given.shape[0] if isinstance(given.shape[0], int) else len(batch)
        filled = np.resize(tensors.astype(kind), (len(batch) + -len(batch) % size, *tensors.shape[1:]))
        runs = [self.network.run(names, {given.name: part}) for part in np.split(filled, len(filled) // size)]
        if size == len(batch):
            return dict(zip(names, runs[0], strict=True))
        return {name: np.concatenate([run[at] for run in runs])[: len(batch)] for at, name in enumerate(names)}

    def tensors(self, value: Any) -> list[Any]:
        """The floating-point arrays in one output or in a list of them."""
        every = value if isinstance(value, list) else [value]
        return [one for one in every if isinstance(one, np.ndarray | np.generic) and one.dtype.kind == "f"]

    def map_tensors(self, change: Callable[[Any], Any], value: Any) -> Any:
        """The output or the list, with each of its `tensors` changed."""
        if isinstance(value, list):
            return [self.map_tensors(change, one) for one in value]
        return change(value) if self.tensors(value) else value

    def to_numpy(self, tensor: Array) -> Array:
        """A copy, with half precision widened."""
        return np.array(tensor, np.promote_types(tensor.dtype, np.float32))

    def node(self, tensor: Array) -> Node:
        """The name of one of the last pass's outputs."""
        return name if (name := self._names.get(id(tensor))) in self._graph.makers else None

    def out_of_memory(self, error: Exception) -> bool:
        """Goes by the message, since onnxruntime has no type for it."""
        return "allocate memory" in str(error) or isinstance(error, MemoryError)

    def weights_digest(self) -> str:
        """It covers the graph too."""
        return self._digest


def load(spec: ModelSpec, device: str) -> LoadedModel:
    """Loads the spec's file, with any weights that lie beside it. An upload must name no other file."""
    path = spec.path
    assert path
    if device not in ("auto", "cpu"):
        raise InputError(f"An ONNX model runs on the CPU here. Use {option('device', 'cpu')}.")
    check_size(path.name, path.stat().st_size, _MOST_BYTES)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        steps = {one.op_type for one in _parts(model) if isinstance(one, onnx.NodeProto)}
        outside = [one for one in _parts(model) if isinstance(one, onnx.TensorProto) and _is_outside(one)]
        if steps & _NAMES_A_FILE or (outside and spec.is_upload):
            raise InputError(
                f"{path.name} points to other files. Export it as one file, as with external_data=False, "
                "or name it on the command line: camboard -m model.onnx."
            )
        files = {path.parent / onnx.external_data_helper.ExternalDataInfo(one).location for one in outside}
        for tensor in outside:
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        scorer = OnnxScorer(model)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path.name} cannot be loaded as an ONNX model ({describe(error)}).") from error
    order, preprocess = _input_form(path, scorer.inputs)
    architecture = None if any(map(_RANDOM.search, steps)) else f"onnxruntime {onnxruntime.__version__}"
    return LoadedModel(
        Description(preprocess, preprocess.channels, order, architecture=architecture, files=(*files,)), scorer
    )


def _is_outside(tensor: Any) -> bool:
    return bool(tensor.external_data or tensor.data_location)


def _parts(message: Any) -> Iterator[Any]:
    """Every message within this one, however deep, as in the branches of an If."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type:
            value = getattr(message, field.name)
            for one in value if isinstance(value, Sequence) else [value] if message.HasField(field.name) else []:
                yield from _parts(one)


def _input_form(path: Path, inputs: Sequence[Any]) -> tuple[Order, Preprocessing]:
    """The axis order of the model's one input, and as much of its preprocessing as the file shows."""
    if len(inputs) != 1 or len(inputs[0].shape) != 4:
        raise InputError(f"{path.name} takes {[one.shape for one in inputs]}, and not one batch of images.")
    sides = [side if isinstance(side, int) else 0 for side in inputs[0].shape[1:]]
    is_first = sides[0] in (1, 3) or sides[2] not in (1, 3, 4)
    channels, height, width = sides if is_first else (sides[2], *sides[:2])
    size, assumed = (height or _USUAL_SIDE, width or _USUAL_SIDE), () if height and width else ("size",)
    found = Preprocessing(size, channels=channels or 3, assumed=assumed)
    if inputs[0].type == "tensor(uint8)":
        found = replace(found, **PRESETS["raw"], source="the model takes bytes")
    return "channels first" if is_first else "channels last", found
