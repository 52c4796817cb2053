"""Temporary changes to how a model runs. The diagnosis and the evidence checks make their experiments with them.

`model.under(Seed(3), OtherWeights(weights))` gives a model that applies them around each of its passes. They are
undone when the pass ends, so other threads that share the model never see them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from camboard.models.backends.base import Backend, Weights
from camboard.models.backends.graph import CallSite
from camboard.models.randomness import seeded
from camboard.util.arrays import Array


class Intervention(ABC):
    """One change that lasts for the length of a pass."""

    uses_generators: ClassVar[bool] = False  # whether it touches the process's random generators

    @abstractmethod
    def applied(self, backend: Backend) -> AbstractContextManager[Any]:
        """Makes the change on entering, and undoes it on leaving. Only the model's runtime calls this."""


@dataclass(frozen=True)
class Seed(Intervention):
    """Starts every random generator that the pass can draw from at this seed."""

    seed: int
    uses_generators: ClassVar[bool] = True

    @contextmanager
    def applied(self, backend: Backend) -> Iterator[None]:
        """Seeds the global generators and the model's own."""
        with seeded(self.seed):
            backend.seed_own_generators(self.seed)
            yield


@dataclass(frozen=True)
class DeterministicKernels(Intervention):
    """Asks the GPU to do its arithmetic in a repeatable order. A CPU does so anyway."""

    def applied(self, backend: Backend) -> AbstractContextManager[None]:
        """Sets the framework's switches for deterministic algorithms."""
        return backend.deterministic()


@dataclass(frozen=True)
class EvalMode(Intervention):
    """Runs a model that was built as given the way that it would be deployed: dropout off, stored statistics."""

    def applied(self, backend: Backend) -> AbstractContextManager[None]:
        """Switches every module to eval mode."""
        return backend.running(as_given=False)


@dataclass(frozen=True)
class StoredStatistics(Intervention):
    """Makes these BatchNorm modules normalise with their stored statistics, and not with those of the batch."""

    modules: Sequence[str]

    def applied(self, backend: Backend) -> AbstractContextManager[None]:
        """Switches only these modules to eval mode."""
        return backend.modules_in_eval_mode(self.modules)


@dataclass(frozen=True, eq=False)
class OtherWeights(Intervention):
    """Puts these weights in place of the model's own. Any that the model lacks, or has in another shape, is skipped."""

    weights: Weights

    def applied(self, backend: Backend) -> AbstractContextManager[None]:
        """Swaps the weights in. The model's own are set aside, not overwritten."""
        return backend.weights_swapped(self.weights)


@dataclass(frozen=True, eq=False)
class ReplayedNoise(Intervention):
    """Feeds a pass the masks and noise of an earlier pass, for randomness that no seed reaches.

    `Inspector.noise_replay` makes it.
    """

    noise: Mapping[Any, Any]  # in the backend's own form

    def applied(self, backend: Backend) -> AbstractContextManager[None]:
        """Replaces each noisy value as it enters the pass."""
        return backend.noise_replayed(self.noise)


@dataclass(frozen=True, eq=False)
class ReplayedOutputs(Intervention):
    """Makes some module calls repeat an earlier pass. It is the last resort, when not even the noise can be replayed.

    A module whose output has its input's shape adds to its input what it added then. Any other gives the output that
    it gave then. `Inspector.output_replay` makes it.
    """

    calls: Mapping[CallSite, tuple[Array, Array]]  # each call's first argument and its output

    def applied(self, backend: Backend) -> AbstractContextManager[None]:
        """Intercepts the modules, and corrects their outputs in a way that lets the gradient through."""

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            def replayed(output: Any) -> Any:
                old_input, old_output = self.calls[site]
                if old_input.shape == old_output.shape:
                    return backend.tensors((args, kwargs))[0] + backend.like(old_output - old_input, output)
                return output + backend.like(old_output - backend.to_numpy(output), output)

            output = call(*args, **kwargs)
            return backend.with_main_tensor(output, replayed) if site in self.calls else output

        return backend.intercept(handler, {module for module, _ in self.calls})
