"""Reports the calls of a script's torch modules to the observer's log."""

import functools
import random
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils import _pytree

from camboard.models.advice import TORCH_ADVICE
from camboard.models.backends.pytorch.lenient_loading import noting_skipped_keys
from camboard.models.observer.log import Watcher
from camboard.util.arrays import Array


class TorchWatcher(Watcher):
    """Watches every torch module in the process."""

    advice = TORCH_ADVICE
    outputs_first = True

    def install(self) -> None:
        """Patches torch, for good, to report new modules, module calls, loading, training and backward passes."""
        self._owners: weakref.WeakKeyDictionary[nn.Module, tuple[weakref.ref[nn.Module], str]]
        self._owners = weakref.WeakKeyDictionary()
        self._names: dict[nn.Module, str] = {}
        create, call = nn.Module.__init__, nn.Module._call_impl

        @functools.wraps(create)
        def created(module: nn.Module, *args: Any, **kwargs: Any) -> None:
            create(module, *args, **kwargs)
            self.made(module)

        def called(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            output = self.called(module, functools.partial(call, module), args, kwargs)
            for scores in _pytree.tree_leaves(output) if not self._open else ():
                if torch.is_tensor(scores) and scores.requires_grad and scores.ndim in (1, 2):
                    scores.register_hook(self.differentiated)
            return output

        def registered(owner: nn.Module, name: str, module: nn.Module | None) -> None:
            known = self._owners.get(module) if module is not None else None
            # A slice of a Sequential registers its members again, under a parent that soon goes.
            if module is not None and not (known and known[0]() and name.isdecimal()):
                self._owners[module] = weakref.ref(owner), name

        nn.Module.__init__, nn.Module._call_impl = created, called  # type: ignore[assignment, method-assign]
        noting_skipped_keys(self.log.skipped).__enter__()
        nn.modules.module.register_module_module_registration_hook(registered)
        register_optimizer_step_post_hook(lambda *_: self.trained())
        for name in ("backward", "grad"):
            setattr(torch.autograd, name, self._scoring(getattr(torch.autograd, name)))

    def _scoring(self, differentiate: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps `backward` or `grad`, so that the value which it differentiates is logged."""

        @functools.wraps(differentiate)
        def scoring(*args: Any, **kwargs: Any) -> Any:
            if not torch.overrides.has_torch_function(_pytree.tree_leaves(args[:1])):  # or it will come round again
                self.scored(args[:1])
            return differentiate(*args, **kwargs)

        return scoring

    def name(self, module: nn.Module, outermost: bool) -> str:
        """The module's dotted path in its model, as in `layer4.1.conv2`, or else its class name."""
        if outermost:
            self._names = {inner: name for name, inner in module.named_modules(prefix=self._path(module))}
        return self._names.get(module) or type(module).__name__

    def _path(self, module: nn.Module) -> str:
        """The module's path from its outermost owner, for a script that calls a part, as in `model.features(x)`."""
        reference, name = self._owners.get(module, (lambda: None, ""))
        owner = reference()
        return "" if owner is None else f"{self._path(owner)}.{name}".lstrip(".")

    def owners(self, module: nn.Module) -> list[nn.Module]:
        """Follows the modules in which each was registered."""
        owner = self._owners[module][0]() if module in self._owners else None
        return [module] if owner is None else [*self.owners(owner), module]

    def seed_of_step(self, module: nn.Module) -> int | None:
        """Goes by the names of torchvision's transforms, some of which change an image only now and then."""
        is_random = type(module).__name__.startswith("Random") and 0 < getattr(module, "p", 0) < 1
        return torch.initial_seed() if is_random else None

    def arrays(self, value: Any) -> list[Array]:
        """The tensors in a value, on the CPU. Meta tensors have no values, and are left out."""
        tensors = [leaf.detach() for leaf in _pytree.tree_leaves(value) if torch.is_tensor(leaf) and not leaf.is_meta]
        return [(tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy() for tensor in tensors]

    def like(self, array: Array, tensor: Any) -> Any:
        """Writes the array into the tensor if their shapes agree, and otherwise makes a new tensor like it."""
        if not torch.is_tensor(tensor) or tensor.shape != array.shape:
            return torch.from_numpy(array).to(tensor) if torch.is_tensor(tensor) else tensor
        tensor.data.copy_(torch.from_numpy(array))  # in place, since the script may ask for this tensor's gradient
        return tensor

    def _own(self, module: nn.Module) -> list[torch.Tensor]:
        # Attention and parametrised layers use their children's weights without calling them.
        deep = isinstance(module, nn.MultiheadAttention) or hasattr(module, "parametrizations")
        tensors = [*module.parameters(recurse=deep), *([] if module.training else module.buffers(recurse=deep))]
        return [tensor for tensor in tensors if not nn.parameter.is_lazy(tensor) and not tensor.is_meta]

    def own_weights(self, module: nn.Module) -> list[Array]:
        """The module's parameters, and in eval mode its buffers too."""
        return self.arrays(self._own(module))

    def set_own_weights(self, module: nn.Module, arrays: list[Array]) -> None:
        """Copies the arrays into the module's tensors, in place."""
        for tensor, array in zip(self._own(module), arrays, strict=False):
            tensor.data.copy_(torch.from_numpy(array))

    def is_model(self, module: nn.Module) -> bool:
        """Whether it has any parameters. torchvision's transforms are modules too, but have none."""
        return next(module.parameters(), None) is not None

    def in_training(self, module: nn.Module, kwargs: dict[str, Any]) -> bool:
        """The module's own `training` flag."""
        return module.training

    def uses_batch_statistics(self, module: nn.Module, kwargs: dict[str, Any]) -> bool:
        """Whether it is a BatchNorm that has stored statistics but is in training mode."""
        return isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training and module.track_running_stats

    def seed(self, module: nn.Module, seed: int) -> None:
        """Seeds the global generators of Python, NumPy and torch."""
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
