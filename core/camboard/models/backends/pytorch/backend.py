"""Runs passes through a PyTorch network."""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils import _pytree

from camboard.data.input_values import InputBatch, InputValues
from camboard.data.masks import Masks
from camboard.models.advice import TORCH_ADVICE
from camboard.models.backends.base import Backend, Differentiated, Weigh, Weights
from camboard.models.backends.graph import CallSite, Node
from camboard.models.backends.outputs.reading import read_output
from camboard.models.backends.pytorch import precision
from camboard.models.backends.pytorch.buffers import buffers_kept, weights_kept
from camboard.models.backends.pytorch.calling import call_network
from camboard.models.backends.pytorch.guided import GuidedReLUs
from camboard.models.backends.pytorch.noise import SideInputs, varying_side_inputs
from camboard.models.backends.pytorch.operations import AutogradGraph, Handle, OperationLog
from camboard.models.backends.scorer import Pass
from camboard.models.locks import PASS_LOCK
from camboard.util.arrays import Array, digest


class TorchBackend(Backend):
    """The backend for a `torch.nn.Module`. Its graph is the one that autograd builds."""

    advice = TORCH_ADVICE
    entry = "forward"
    channels_at = "first"
    freezes = outputs_first = True
    libraries = ("torch", "torchvision", "timm")
    operations = tuple(f"{name}()" for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "add", "mul", "cat"))

    def __init__(self, network: nn.Module) -> None:
        names: dict[nn.Module, list[str]] = {}
        for name, module in network.named_modules(remove_duplicate=False):
            names.setdefault(module, []).append(name)
        self._all_modules = list(names)
        # Taken before any pass, since a `forward` may leave its activations in attributes too.
        self._plain_tensors = {
            (name, key): value
            for module, (name, *_) in names.items()
            for key, value in vars(module).items()
            if isinstance(value, torch.Tensor) and value.is_leaf
        }
        del names[network]
        aliases = {first: others for first, *others in names.values() if others}
        # TorchScript parts run as one piece that calls no Python.
        modules = {first: module for module, (first, *_) in names.items() if not _is_scripted(module)}
        super().__init__(network, modules, aliases)
        self._frozen = self._tuned = False

    @property
    def device(self) -> str:
        """The kind of device that the first floating-point weight is on."""
        return self._first_weight().device.type

    @property
    def lazy(self) -> bool:
        """Whether a module such as `nn.LazyLinear` is still waiting for its first input."""
        return any(map(nn.parameter.is_lazy, self._parameters()))

    def _parameters(self) -> list[torch.Tensor]:
        """Every parameter. `parameters()` would walk the tree and name each module, which slows a quick pass."""
        return [weight for module in self._all_modules for weight in module._parameters.values() if weight is not None]

    def _first_weight(self) -> torch.Tensor:
        return next((weight for weight in self.network.parameters() if weight.is_floating_point()), torch.zeros(()))

    @contextmanager
    def running(self, as_given: bool) -> Iterator[None]:
        """Takes the pass lock, turns off compilation and inference mode, and restores modes and buffers afterwards."""
        with PASS_LOCK, torch.inference_mode(False), ExitStack() as stack:
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            # A caller's autocast is no part of the model. Its results would be cached, and served to later callers.
            stack.enter_context(torch.autocast(self.device, enabled=False))
            # Frozen TorchScript has no mode.
            modes = {one: one.training for one in (self.network, *self.modules.values()) if hasattr(one, "training")}
            stack.callback(_set_modes, modes)
            stack.enter_context(self._ordinary_weights())
            stack.enter_context(self._buffers_kept(as_given))
            if not as_given:
                stack.enter_context(precision.exact())
                if any(modes.values()):
                    if all(map(_takes_a_mode, {type(module).train for module in modes})):
                        overriding = (one for one in modes if type(one).train is not nn.Module.train)
                        stack.enter_context(weights_kept(overriding))
                        stack.callback(self.network.train, self.network.training)
                        self.network.eval()
                    _set_modes(dict.fromkeys(modes, False))  # an overridden `train` may leave some on
            yield

    @contextmanager
    def _ordinary_weights(self) -> Iterator[None]:
        """Puts copies in the place of weights that were made in inference mode, through which no gradient can pass."""
        with ExitStack() as restore:
            stores: list[Any] = [own for module in self._all_modules for own in (module._parameters, module._buffers)]
            for store in stores:
                for key, tensor in store.items():
                    if tensor is not None and not nn.parameter.is_lazy(tensor) and tensor.is_inference():
                        restore.callback(store.__setitem__, key, tensor)
                        store[key] = tensor.detach().clone()
            yield

    @contextmanager
    def _buffers_kept(self, as_given: bool) -> Iterator[None]:
        """Undoes what the block writes to buffers, and notes the modules that wrote in `stateful`."""
        names = {
            module: name for name, module in (("the model", self.network), *self.modules.items()) if module._buffers
        }
        with buffers_kept(one for one in names if as_given or not isinstance(one, _BatchNorm)) as writers:
            yield
        self.stateful |= dict.fromkeys(names[one] for one in writers if not isinstance(one, _BatchNorm))

    def run(self, batch: InputBatch, gradients: bool = True, ready: torch.Tensor | None = None) -> Pass:
        """Runs one forward pass. `ready` takes the place of the batch's tensors, and is on the device already."""
        with torch.set_grad_enabled(gradients):
            tensor = self._as_input(batch, gradients) if ready is None else ready
            source, graph = tensor.grad_fn, AutogradGraph()
            with OperationLog(self._operation_routes, gradients and self.wiring.forced) as log:
                output = self._output_of(lambda: call_network(self.network, tensor, batch.others))
            read = read_output(output, log.activation_calls, self, graph, len(batch), batch.size)

        def vjp(weights: Array, handles: Sequence[Handle]) -> list[Array | None]:
            starts = [pair for pair in zip(read.tensors, read.pull_back(weights), strict=True) if pair[0].requires_grad]
            if not starts or not handles:
                return [None] * len(handles)
            ends, seeds = [end for end, _ in starts], [self.like(seed, end) for end, seed in starts]
            leaves: list[Any] = [handle.source for handle in handles]
            found = torch.autograd.grad(ends, leaves, seeds, retain_graph=True, allow_unused=True)
            lost = [handle.untracked is not None and handle.untracked._version > 0 for handle in handles]
            return [None if g is None or gone else _view(g) for g, gone in zip(found, lost, strict=True)]

        end = read.tensors[0].grad_fn if read.tensors else None
        return Pass(read.logits, read.form, read.boxes, log.resolutions, graph, source, end, vjp, log.decides)

    def run_tuned(self, batch: InputBatch, sites: Sequence[CallSite], weigh: Weigh) -> Differentiated:
        """Keeps the channels last in memory, which convolutions are quicker on and `Tensor.view` may refuse."""
        self._tuned = True
        try:
            return self.run_and_differentiate(batch, sites, weigh)
        finally:
            self._tuned = False

    def run_masked(self, values: InputValues, masks: Masks) -> Pass:
        """Masks the input on the device. Sending a GPU the masked inputs would take far longer than its pass."""
        if values.order != "channels first" or values.tensor.dtype.kind != "f":
            return super().run_masked(values, masks)
        weight = self._first_weight()
        channels, height, width = values.tensor.shape
        # With a mask's value repeated for each channel, the product comes out with its channels last in one step.
        arrays = (
            values.tensor.transpose(1, 2, 0).reshape(height, -1),
            masks.coarse,
            masks.down,
            masks.across.repeat(channels, 1),
        )
        image, coarse, down, across = (torch.tensor(one, dtype=torch.float32, device=weight.device) for one in arrays)
        rows = (down @ coarse @ across).mul_(image).to(weight.dtype)
        masked = rows.view(-1, height, width, channels).permute(0, 3, 1, 2)
        return self.run(values.repeated(len(masked)), gradients=False, ready=masked)

    def _as_input(self, batch: InputBatch, gradients: bool) -> torch.Tensor:
        """The batch as a tensor in the network's axis order, on its device and, if it is floats, in its type."""
        weight = self._first_weight()
        broadcast = len(batch) > 1 and batch.tensors.strides[0] == 0
        # A model may write into its input. On its way to a GPU the batch is copied anyway.
        copy = None if weight.device.type != "cpu" and batch.tensors.flags.writeable else True
        tensor = torch.from_numpy(np.array((batch[:1] if broadcast else batch).arranged, order="C", copy=copy))
        tensor = tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)
        if broadcast:
            return tensor.expand(len(batch), *tensor.shape[1:])
        if (self._tuned or not gradients) and tensor.ndim == 4 and batch.order == "channels first":
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        # A frozen model's own `register_hook` needs a graph too.
        needs_graph = self._inputs is not None or not (weight.requires_grad or self._frozen)
        if gradients and tensor.is_floating_point() and needs_graph:
            tensor, handle = self.watch(tensor)
            if self._inputs is not None:
                self._inputs.append(handle)
        return tensor

    def unfused_attention(self) -> AbstractContextManager[None]:
        """Chooses the kernel of `scaled_dot_product_attention` that is written in plain operations."""
        return sdpa_kernel(SDPBackend.MATH)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Turns off `requires_grad` on the weights, so that autograd records nothing before a watched tensor."""
        learning = [w for w in self._parameters() if w.requires_grad and w.is_leaf and not w.is_inference()]
        self._frozen = True
        try:
            for weight in learning:
                weight.requires_grad = False
            yield
        finally:
            self._frozen = False
            for weight in learning:
                weight.requires_grad = True

    def watch(self, tensor: torch.Tensor) -> tuple[torch.Tensor, Handle]:
        """Adds zeros to the tensor. The gradient with respect to those zeros is the gradient at the tensor."""
        # Adding a leaf of zeros gives a new tensor for in-place operations to change, and a gradient even when
        # every weight is frozen.
        tracked = torch.is_grad_enabled() or self.wiring.forced
        # It goes unseen by `OperationLog`, since it is not the model's own work.
        with torch._C.DisableTorchFunction(), torch.inference_mode(False), torch.enable_grad():
            zeros = tensor.new_zeros(()).expand(tensor.shape).requires_grad_()
            handed = tensor + zeros
        return handed, Handle(zeros, None if tracked else handed)

    @contextmanager
    def guided(self) -> Iterator[None]:
        """Guides every ReLU that runs, whether it is a module or a function."""
        with GuidedReLUs() as guided:
            yield
        guided.check()

    def tensors(self, value: Any) -> list[torch.Tensor]:
        """The floating-point tensors in a value, however it nests tuples, lists and dicts."""
        return [leaf for leaf in ([value] if torch.is_tensor(value) else _pytree.tree_leaves(value)) if _is_float(leaf)]

    def map_tensors(self, change: Callable[[Any], Any], value: Any) -> Any:
        """Rebuilds the value with `change` applied to each tensor that `tensors` would find."""
        return _pytree.tree_map(lambda leaf: change(leaf) if _is_float(leaf) else leaf, value)

    def to_numpy(self, tensor: torch.Tensor) -> Array:
        """Copies the tensor to the CPU, and widens half precision to float32."""
        return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float32), copy=True).numpy()

    def like(self, array: Array, tensor: torch.Tensor) -> torch.Tensor:
        """The array as a tensor like this one. On a CPU it may share the array's memory, if that is writeable."""
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(tensor.dtype).to(tensor.device)

    def repeated(self, tensor: torch.Tensor, times: int, copy: bool) -> torch.Tensor:
        """Detaches the tensor and broadcasts it over the batch, which takes no memory without `copy`."""
        tensor = tensor.detach()
        if tensor.shape[:1] == (1,):
            tensor = tensor.expand(times, *tensor.shape[1:])
        return tensor.clone() if copy else tensor

    def averaged(self, tensor: torch.Tensor, axis: int) -> torch.Tensor:
        """The mean along the axis, repeated to the tensor's shape."""
        return tensor.mean(axis, keepdim=True).expand_as(tensor).clone()

    def node(self, tensor: torch.Tensor) -> Node:
        """The autograd function that made the tensor, or None if it is not part of a graph."""
        return tensor.grad_fn

    def identity(self, tensor: torch.Tensor) -> Hashable:
        """The tensor's id and its version, which an in-place operation raises."""
        return id(tensor), 0 if tensor.is_inference() else tensor._version

    def kind(self, module: nn.Module) -> str:
        """The module's class name. For part of an exported model, it is the class that it was exported from."""
        exported_from = getattr(module, "_ty", None)
        return exported_from.rsplit(".", 1)[-1] if isinstance(exported_from, str) else type(module).__name__

    def has_weight_matrix(self, module: nn.Module) -> bool:
        """Looks at the module's own parameters, and those behind a parametrisation such as weight norm."""
        own = [*module.parameters(recurse=False), *getattr(module, "parametrizations", nn.Module()).parameters()]
        return any(weight.ndim > 1 for weight in own)

    def _state(self) -> dict[tuple[str, str], torch.Tensor]:
        """Parameters, buffers, and tensors kept as plain attributes."""
        state = {
            (name, key): tensor
            for name, module in self.network.named_modules()
            for key, tensor in (*module._parameters.items(), *module._buffers.items())
            if tensor is not None and not nn.parameter.is_lazy(tensor)
        }
        return state | self._plain_tensors

    def weights(self, module: str | None = None) -> Weights:
        """The parameters, the buffers, and any tensors that modules keep as plain attributes."""
        # Under the lock no other weights are swapped in. Buffers are copied, because a later pass may write to them.
        with PASS_LOCK:
            state = {
                key: tensor
                for key, tensor in self._state().items()
                if module in (None, key[0].partition(".parametrizations.")[0])
            }
            return {key: _view(t) if isinstance(t, nn.Parameter) else _view(t).copy() for key, t in state.items()}

    def weights_digest(self) -> str:
        """Also covers the weights that quantisation has packed, and those that TorchScript has frozen into its code."""
        scripted: list[Any] = list(filter(_is_scripted, self._all_modules))
        packed: list[Any] = [self.network.state_dict()] if self.is_quantised else []
        packed += [getattr(one, "_packed_params", None) for one in scripted]
        packed += [one.code_with_constants[1].const_mapping for one in scripted if not hasattr(one, "training")]
        return digest(*self.weights().values(), *_unpacked(packed))

    @contextmanager
    def weights_swapped(self, weights: Weights) -> Iterator[None]:
        """Gives each matching tensor other data for the length of the block."""
        state = self._state()
        with ExitStack() as restore:
            for key, array in weights.items():
                if key in state and state[key].shape == array.shape:
                    tensor = state[key]
                    # Each tensor is pointed at other memory, so the model's own values are never written to.
                    restore.callback(setattr, tensor, "data", tensor.data)
                    tensor.data = torch.empty_like(tensor.data).copy_(torch.from_numpy(array))
            yield

    def save_weights(self, stem: Path) -> Path:
        """Writes the state dict, under the model's own keys."""
        torch.save({key: one.cpu() for key, one in self.network.state_dict().items()}, path := stem.with_suffix(".pt"))
        return path

    @contextmanager
    def modules_in_eval_mode(self, names: Sequence[str]) -> Iterator[None]:
        """Clears the `training` flag of these modules, and not of their children."""
        _set_modes({self.modules[name]: False for name in names})
        yield  # `running` puts the modes back

    def training_batch_norms(self, batch: InputBatch) -> list[str]:
        """The BatchNorm modules that have stored statistics but are in training mode. No pass is needed."""
        return [
            name
            for name, module in self.modules.items()
            if isinstance(module, _BatchNorm) and module.training and module.track_running_stats
        ]

    def out_of_memory(self, error: Exception) -> bool:
        """Goes by the message as well as the type, since some devices raise a plain RuntimeError."""
        told = "out of memory" in str(error) or "can't allocate memory" in str(error)
        return told or isinstance(error, torch.OutOfMemoryError | MemoryError)

    def varying_noise(self, run: Callable[[], object]) -> Mapping[Any, Any]:
        """Calls `run` several times, and compares the values that enter the graph from outside it."""
        with self.input_in_graph():
            return varying_side_inputs(run)

    @contextmanager
    def noise_replayed(self, noise: Mapping[Any, Any]) -> Iterator[None]:
        """Replaces those arguments of torch's functions that `varying_noise` found to vary."""
        with self.input_in_graph(), SideInputs(noise):
            yield

    def deterministic(self) -> AbstractContextManager[None]:
        """Switches on torch's deterministic algorithms, unless the model is on the CPU."""
        return nullcontext() if self.device == "cpu" else precision.deterministic()

    def kernel_settings(self) -> str:
        """The device with its thread count, or for CUDA with the switches that let results vary."""
        return precision.setting(self._first_weight().device)


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _is_scripted(module: nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


def _unpacked(value: Any) -> Iterator[Array]:
    for leaf in _pytree.tree_leaves(value):
        if torch.is_tensor(leaf):
            yield _view(leaf.dequantize() if leaf.is_quantized else leaf.to_dense())
        elif isinstance(leaf, torch.ScriptObject) and hasattr(leaf, "__getstate__"):
            yield from _unpacked(leaf.__getstate__())


def _view(tensor: torch.Tensor) -> Array:
    """The tensor as an array, which shares its memory if it is on the CPU and not in half precision."""
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor).numpy()


def _takes_a_mode(train: Callable[..., Any]) -> bool:
    """Whether a class's `train` takes a mode, as torch's does. That of a `YOLO` starts a training run."""
    first = list(inspect.signature(train).parameters.values())[1:2]
    return any(one.name == "mode" or isinstance(one.default, bool) or one.kind is one.VAR_POSITIONAL for one in first)


def _set_modes(modes: dict[nn.Module, bool]) -> None:
    for module, training in reversed(modes.items()):  # children first, since a `YOLO` only shows its network's mode
        if module.training != training:
            module.training = training
