"""Runs passes through a Keras network."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from camboard.data.input_values import InputBatch, OtherInputs
from camboard.errors import InputError
from camboard.models.advice import KERAS_ADVICE
from camboard.models.backends.base import Backend, Differentiated, Weigh, Weights
from camboard.models.backends.graph import CallSite, Node
from camboard.models.backends.keras3.compiled import CompiledPass
from camboard.models.backends.keras3.operations import OperationLog, is_float
from camboard.models.backends.outputs.reading import read_output
from camboard.models.backends.scorer import Pass
from camboard.models.locks import PASS_LOCK
from camboard.util.arrays import Array
from camboard.util.text import listed

# Activations that a ReLU network may also have, in its gates or at its output.
_NEED_NO_GUIDING = ("linear", "softmax", "log_softmax", "sigmoid", "hard_sigmoid")
_MOST_COMPILED = 6
_SEED_STEP = 7919  # keeps the seeds of a model's generators apart


class KerasBackend(Backend):
    """The backend for a Keras model, which runs on TensorFlow. A nested layer is named `outer/inner`."""

    advice = KERAS_ADVICE
    has_reference_cycles = True
    compiles = True
    entry = "call"
    channels_at = "last"
    libraries = ("keras", "tensorflow")

    def __init__(self, network: keras.Model, device: str) -> None:
        super().__init__(network, {}, {})
        self._name_layers(dict(_named_layers(network, "", set())))
        self._device = device
        self._tape: Any = None
        self._compiled: dict[Hashable, CompiledPass] = {}
        self._in_eval_mode: Sequence[str] = ()
        self._overruled: dict[str, None] = {}  # the layers that the last pass's own code gave `training=True`

    def _name_layers(self, layers: dict[str, Any]) -> None:
        self.modules = layers
        self.aliases = {name: [name.rsplit("/", 1)[1]] for name in layers if "/" in name}

    def rename_modules(self, names: list[str]) -> None:
        """Renames the layers in order, if there are as many. Keras' automatic names can differ between builds."""
        if len(names) == len(self.modules):
            self._name_layers(dict(zip(names, self.modules.values(), strict=True)))

    @property
    def device(self) -> str:
        """Either "cpu" or "gpu", as chosen when the network was wrapped."""
        return self._device

    @property
    def output_names(self) -> Sequence[str]:
        """The names of a functional model's last layers."""
        return getattr(self.network, "output_names", None) or ()

    @property
    def lazy(self) -> bool:
        """Whether Keras has yet to build the network, which it does on the first call."""
        return not self.network.built

    def materialise(self, batch: InputBatch) -> None:
        """Builds the network with one pass, and names its layers again, since building may add some."""
        super().materialise(batch)
        self._name_layers(dict(_named_layers(self.network, "", set())))

    @contextmanager
    def running(self, as_given: bool) -> Iterator[None]:
        """Takes the pass lock and picks the device.

        As given, the non-trainable variables are restored afterwards. Otherwise every layer gets `training=False`, and
        TF32 is turned off.
        """
        with PASS_LOCK, tf.device("/CPU:0" if self._device == "cpu" else "/GPU:0"), ExitStack() as stack:
            # `training=False` does not reach a layer that was called with True when the model was made.
            self._in_eval_mode = () if as_given else list(self.modules)
            if as_given:
                for variable in self.network.non_trainable_variables:
                    stack.callback(variable.assign, variable.numpy())
            else:
                stack.callback(
                    tf.config.experimental.enable_tensor_float_32_execution,
                    tf.config.experimental.tensor_float_32_execution_enabled(),
                )
                tf.config.experimental.enable_tensor_float_32_execution(False)
            yield

    def run(self, batch: InputBatch, gradients: bool = True) -> Pass:
        """Runs one forward pass under a gradient tape, which records only what follows a watched tensor."""
        log = OperationLog(batch.order == "channels first", linked=gradients)
        tape = self._tape = tf.GradientTape(persistent=True, watch_accessed_variables=False)
        with tape:
            tensor = tf.convert_to_tensor(np.ascontiguousarray(batch.arranged))
            if self._inputs is not None and is_float(tensor):
                tensor, handle = self.watch(tensor)
                self._inputs.append(handle)
            try:
                with log.listening():  # a target function's operations belong to the graph too
                    output = self._output_of(lambda: self.call_network(tensor, batch.others))
                    read = read_output(output, list(log.activation_calls), self, log, len(batch), batch.size)
            finally:
                self._tape = None

        def vjp(weights: Array, handles: Sequence[Any]) -> list[Array | None]:
            seeds = list(map(self.like, read.pull_back(weights), read.tensors))
            found = tape.gradient(read.tensors, list(handles), seeds)
            return [None if g is None else self.to_numpy(tf.convert_to_tensor(g)) for g in found]

        end = id(read.tensors[0]) if read.tensors else None
        seen = log.decides, log.draws, tuple(self._overruled)
        return Pass(read.logits, read.form, read.boxes, log.resolutions, log, id(tensor), end, vjp, *seen)

    def run_tuned(self, batch: InputBatch, sites: Sequence[CallSite], weigh: Weigh) -> Differentiated:
        """Runs a compiled graph. The latest few are kept, each for one shape of input and one set of sites."""
        key = batch.tensors.shape[1:], batch.tensors.dtype, batch.order, tuple(sites)
        self._compiled[key] = self._compiled.pop(key) if key in self._compiled else CompiledPass(self, batch, sites)
        if len(self._compiled) > _MOST_COMPILED:
            del self._compiled[next(iter(self._compiled))]
        return self._compiled[key](batch, weigh)

    def call_network(self, tensor: Any, others: OtherInputs | None = None) -> Any:
        """Calls the network, and forces `training=False` on the layers that are to run in eval mode."""

        def inference(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if kwargs.get("training") is True:
                self._overruled[site[0]] = None
            return call(*args, **{**kwargs, "training": False})

        self._overruled = {}
        inputs = _inputs(self.network, tensor, others)
        with_mode = [
            name for name in self._in_eval_mode if getattr(self.modules[name], "_call_has_training_arg", False)
        ]
        with self.intercept(inference, with_mode):
            return self.network(inputs, training=False)

    def watch(self, tensor: Any) -> tuple[Any, Any]:
        """Makes the tape watch a copy of the tensor. That copy is its own handle."""
        handed = tf.identity(tensor)
        self._tape.watch(handed)
        return handed, handed

    @contextmanager
    def guided(self) -> Iterator[None]:
        """Guides the output of each layer that is a ReLU or has one as its activation."""

        @tf.custom_gradient
        def positive_only(tensor: Any) -> Any:
            return tf.identity(tensor), tf.nn.relu

        used = {name: _activation(layer) for name, layer in self.modules.items()}
        relus = [name for name, activation in used.items() if activation in ("relu", "relu6")]
        others = sorted(set(used.values()) - {"relu", "relu6", *_NEED_NO_GUIDING})
        if others or not relus:
            uses = listed(others) or "none"
            raise InputError(f"Guided backpropagation is defined for ReLU networks, and this model uses {uses}.")
        with self.intercept(lambda _, call, args, kwargs: positive_only(call(*args, **kwargs)), relus):
            yield

    def tensors(self, value: Any) -> list[Any]:
        """The floating-point tensors in a value, however it nests tuples, lists and dicts."""
        return [leaf for leaf in tf.nest.flatten(value) if is_float(leaf)]

    def map_tensors(self, change: Callable[[Any], Any], value: Any) -> Any:
        """Rebuilds the value with `change` applied to each tensor that `tensors` would find."""
        return tf.nest.map_structure(lambda leaf: change(leaf) if is_float(leaf) else leaf, value)

    def to_numpy(self, tensor: Any) -> Array:
        """Copies the tensor to NumPy, and widens half precision to float32."""
        return np.array(tensor, np.float64 if tensor.dtype == tf.float64 else np.float32)

    def like(self, array: Array, tensor: Any) -> Any:
        """The array as a tensor of this one's type. `running` has chosen the device."""
        return tf.cast(array, tensor.dtype)

    def repeated(self, tensor: Any, times: int, copy: bool) -> Any:
        """Broadcasts the tensor over the batch. TensorFlow's tensors cannot be written to, so `copy` is ignored."""
        return tf.broadcast_to(tensor, (times, *tensor.shape[1:])) if tensor.shape[:1] == (1,) else tensor

    def averaged(self, tensor: Any, axis: int) -> Any:
        """The mean along the axis, repeated to the tensor's shape."""
        return tf.broadcast_to(tf.reduce_mean(tensor, axis, keepdims=True), tensor.shape)

    def node(self, tensor: Any) -> Node:
        """The tensor's id, which is what `OperationLog` knows it by."""
        return id(tensor)

    def has_weight_matrix(self, module: Any) -> bool:
        """Looks at the layer's own variables. A bare operation has none."""
        return any(len(variable.shape) > 1 for variable in own_variables(module))

    def _state(self) -> dict[tuple[str, str], Any]:
        """Every variable, under its layer's name and its position in that layer."""
        layers = {"": self.network, **self.modules}
        return {(name, str(at)): v for name, layer in layers.items() for at, v in enumerate(own_variables(layer))}

    def weights(self, module: str | None = None) -> Weights:
        """The value of every variable, trainable or not. A variable's name is its position in its layer."""
        with PASS_LOCK:  # no other weights are swapped in meanwhile
            return {key: np.asarray(one.numpy()) for key, one in self._state().items() if module in (None, key[0])}

    @contextmanager
    def weights_swapped(self, weights: Weights) -> Iterator[None]:
        """Assigns the weights to the matching variables, and assigns the old values back afterwards."""
        state = self._state()
        with ExitStack() as restore:
            for key, array in weights.items():
                if key in state and tuple(state[key].shape) == array.shape:
                    restore.callback(state[key].assign, tf.convert_to_tensor(state[key].value))
                    state[key].assign(array)
            yield

    def save_weights(self, stem: Path) -> Path:
        """Writes the whole model, which `load_weights` reads too, or only its weights if it cannot be stored."""
        try:
            self.network.save(path := stem.with_suffix(".keras"))
        except (NotImplementedError, TypeError, ValueError):
            self.network.save_weights(path := stem.with_suffix(".weights.h5"))
        return path

    @contextmanager
    def modules_in_eval_mode(self, names: Sequence[str]) -> Iterator[None]:
        """Adds these layers to those that are called with `training=False`."""
        self._in_eval_mode = list(dict.fromkeys([*self._in_eval_mode, *names]))
        yield  # `running` sets this list anew for each pass

    def training_batch_norms(self, batch: InputBatch) -> list[str]:
        """Runs a pass to see which trainable BatchNorm layers get `training=True`. In Keras each call has a mode."""
        training: dict[str, None] = {}

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if kwargs.get("training") and self.modules[site[0]].trainable:
                training[site[0]] = None
            return call(*args, **kwargs)

        norms = [name for name, layer in self.modules.items() if isinstance(layer, keras.layers.BatchNormalization)]
        with self.running(as_given=True), self.intercept(handler, norms):
            self.run(batch)
        return list(training)

    def seed_own_generators(self, seed: int) -> None:
        """Gives the generator of each random layer, such as Dropout, a different seed that follows from this one."""
        layers = [layer for layer in (self.network, *self.modules.values()) if isinstance(layer, keras.Layer)]
        for at, generator in enumerate(generator for layer in layers for generator in layer._seed_generators):
            generator.state.assign([(seed + _SEED_STEP * at) % 2**31, 0])

    def out_of_memory(self, error: Exception) -> bool:
        """Whether it is TensorFlow's or Python's error for exhausted memory."""
        return isinstance(error, tf.errors.ResourceExhaustedError | MemoryError)


def _inputs(network: Any, images: Any, others: OtherInputs | None) -> Any:
    """The images and any other inputs, nested as the network takes them. Every image gets the same other inputs."""

    def for_batch(value: Any) -> Any:
        array = np.asarray(value) if others and others.batched else np.asarray(value)[None]
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        return tf.convert_to_tensor(array.repeat(len(images), 0) if len(array) == 1 else array)

    structure = getattr(network, "_inputs_struct", None)
    if others is None or (structure is not None and len(keras.tree.flatten(structure)) == 1):
        return images if structure is None else keras.tree.pack_sequence_as(structure, [images])
    inputs = others.around(images, for_batch)
    if isinstance(inputs, dict):
        return [inputs[one.name] for one in structure] if isinstance(structure, list | tuple) else inputs
    return dict(zip(structure, inputs, strict=True)) if isinstance(structure, dict) else list(inputs)


def _named_layers(parent: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Every layer inside `parent` with its name, the nested ones included.

    A graph's bare operations count too, because the `x + branch` that ends a residual block is no Layer.
    """
    inner = parent.layers if isinstance(parent, keras.Model) else getattr(parent, "_layers", [])
    for layer in getattr(parent, "operations", inner):
        if id(layer) not in seen and not isinstance(layer, keras.layers.InputLayer | keras.Metric):
            seen.add(id(layer))
            yield prefix + layer.name, layer
            yield from _named_layers(layer, f"{prefix}{layer.name}/", seen)


def own_variables(layer: Any) -> list[Any]:
    """The variables of the layer itself, without those of the layers inside it."""
    return [*layer._trainable_variables, *layer._non_trainable_variables] if isinstance(layer, keras.Layer) else []


def _activation(layer: Any) -> str:
    """The name of the activation that a layer is or applies, or "linear" if it has none."""
    if isinstance(layer, keras.layers.ReLU):
        return "leaky_relu" if layer.negative_slope else "relu"
    if isinstance(layer, keras.layers.LeakyReLU | keras.layers.PReLU | keras.layers.ELU):
        return type(layer).__name__
    class_name = type(layer).__name__.lower()
    is_bare_operation = type(layer).__module__.endswith(("ops.nn", "activations"))
    if is_bare_operation and class_name.endswith(("lu", "swish")):  # relu, gelu, silu and the like
        return class_name
    function = getattr(layer, "activation", None)
    return function.__name__ if inspect.isfunction(function) else "linear"
