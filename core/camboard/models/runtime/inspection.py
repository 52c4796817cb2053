"""Looking inside a model, for the diagnosis and the evidence: its weights, and what each module does in a pass."""

import re
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from camboard.data.input_values import InputValues
from camboard.models.backends.base import Weights
from camboard.models.backends.graph import CallSite
from camboard.models.initialisers import Training, answers_beyond_chance, training_of
from camboard.models.interventions import ReplayedNoise, ReplayedOutputs
from camboard.models.randomness import generator_states
from camboard.models.runtime.passes import Passes
from camboard.models.runtime.predicting import predict
from camboard.util.arrays import Array, fingerprint, relative_gap
from camboard.util.user_code import ModelVariable, variable_of

__all__ = ["ROOT", "CallSite", "Fingerprints", "Inspector", "Recording"]

ROOT: CallSite = ("", 1)  # the model's own code, outside any module
# A fingerprint of each call's first argument and of its output, in the order in which the calls finish.
Fingerprints = dict[CallSite, tuple[Array, Array]]


@dataclass
class Recording:
    """The tensors that went into and came out of every module call in one pass."""

    inputs: dict[CallSite, list[Array]] = field(default_factory=dict)
    outputs: dict[CallSite, list[Array]] = field(default_factory=dict)


class Inspector:
    """Observes a model without changing it. Passes run under the interventions of the model that it came from."""

    def __init__(self, passes: Passes) -> None:
        self._passes, self._backend = passes, passes.backend

    @property
    def module_names(self) -> list[str]:
        """The names of all the model's modules, the nested ones included."""
        return list(self._backend.modules)

    @property
    def module_kinds(self) -> dict[str, str]:
        """The class of each module, by its name."""
        return {name: type(module).__name__ for name, module in self._backend.modules.items()}

    @property
    def in_eval_mode(self) -> bool:
        """Whether the network itself is in eval mode, whatever its modules are in. A Keras model has no mode."""
        return not getattr(self._backend.network, "training", True)

    @property
    def root_name(self) -> str:
        """What to call the model's own code outside its modules, as in `ResNet.forward`."""
        return f"{type(self._backend.network).__name__}.{self._backend.entry}"

    @property
    def stateful_modules(self) -> list[str]:
        """The modules, BatchNorm aside, whose buffers were changed by one of the passes so far."""
        return list(self._backend.stateful)

    @property
    def kernel_settings(self) -> str:
        """The device, and the settings that let its arithmetic vary, in words."""
        return self._backend.kernel_settings()

    @property
    def variable(self) -> ModelVariable | None:
        """What the user's running code calls the model, if it has a name for it."""
        return variable_of([self._backend.network])

    def shares_network_with(self, other: "Inspector") -> bool:
        """Whether both look at the very same PyTorch or Keras object."""
        return self._backend.network is other._backend.network

    def weights(self) -> Weights:
        """The model's own weights and buffers, whatever the interventions. Do not write to them: some are views."""
        return self._backend.weights()

    def head_training(self, values: InputValues) -> Training:
        """What the model's last layers show of their training. All of them must show the same."""
        structure, backend = self._passes.structure(values), self._backend

        def arrays_of(name: str) -> list[Array]:
            """Without the two vectors that spectral norm keeps, which would pass for biases."""
            return [
                one for (_, key), one in backend.weights(name).items() if one.ndim > 1 or not key.endswith(("_u", "_v"))
            ]

        before = list(map(arrays_of, structure.before_last))
        found: Training = "trained"
        for name in structure.last_layers:
            found = training_of([*before, arrays_of(name)], backend.outputs_first)
            if found != "trained" and self._answers_beyond_chance(values, name, arrays_of(name)):
                return "trained"
            if found != "untrained":
                break
        return found

    def _answers_beyond_chance(self, values: InputValues, name: str, arrays: Sequence[Array]) -> bool:
        """Whether this layer does so on this input. It is False for any but a linear layer on one vector."""
        backend, given = self._backend, list[Array]()

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            given.extend(backend.to_numpy(tensor).ravel() for tensor in backend.tensors((args, kwargs))[:1])
            return call(*args, **kwargs)

        with self._passes.running(), backend.intercept(handler, [name]):
            backend.run(values.batch())
        matrices = (one if backend.outputs_first else one.T for one in arrays if one.ndim == 2)
        return any(answers_beyond_chance(rows, one) for rows in matrices for one in given if len(one) == rows.shape[1])

    def untrained_head(self, values: InputValues) -> tuple[str, ...]:
        """The model's last layers with weights, if those are still as they were initialised. Else it is empty."""
        return self._passes.structure(values).last_layers if self.head_training(values) == "untrained" else ()

    def training_batch_norms(self, values: InputValues) -> list[str]:
        """The BatchNorm modules that, as given, normalise with the statistics of the batch."""
        with self._backend.wired(self._passes.wiring):
            return self._backend.training_batch_norms(values.batch())

    def draws_random_numbers(self, values: InputValues) -> bool:
        """Whether a pass draws from one of the global generators, even if that has no effect on its output."""
        with self._passes.running():
            before = generator_states()
            self._backend.run(values.batch())
            return generator_states() != before

    def reaching_the_output(self, values: InputValues, sites: Sequence[CallSite]) -> list[CallSite]:
        """These calls, without those that the logits do not depend on, such as the dropout of an auxiliary head."""
        with self._passes.running():
            _, handles, run = self._backend.run_watching(values.batch(), [site for site in sites if site != ROOT])
            direction = np.random.default_rng(0).standard_normal(run.logits.shape)
            gradients = run.vjp(direction, list(handles.values())) if handles else []
        unused = {site for site, gradient in zip(handles, gradients, strict=True) if gradient is None}
        return [site for site in sites if site not in unused]

    def fingerprints(self, values: InputValues, modules: Sequence[str] | None = None) -> Fingerprints:
        """A few numbers for the input and output of each module call, small enough to send between processes."""
        backend = self._backend
        found: Fingerprints = {}

        def of_first(value: Any) -> Array:
            return next((fingerprint(backend.to_numpy(tensor)) for tensor in backend.tensors(value)), np.zeros(1))

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            before = of_first((args, kwargs))
            output = call(*args, **kwargs)
            found[site] = before, of_first(output)
            return output

        with self._passes.running(), backend.intercept(handler, modules):
            backend.run(values.batch())
        return found

    def modules_by_stage(self, values: InputValues) -> dict[str, set[str]]:
        """The modules that make up each stage, from shallow to deep, and then those of the "head"."""
        structure, modules = self._passes.structure(values), self.module_names
        ends = {structure[stage].site: stage for stage in structure.stages}
        groups: dict[str, set[str]] = {}
        pending: set[str] = set()
        for site in self.fingerprints(values, [*modules, *(module for module, _ in ends)]):
            pending.add(site[0])
            if site in ends:
                groups[ends[site]], pending = pending, set()
        groups["head"] = pending
        # Attention uses some children's weights without calling them, and the model itself may hold weights.
        for name in {"", *modules}.difference(*groups.values()):
            parent = re.sub(r"[./]?[^./]*$", "", name)
            next((group for group in groups.values() if parent in group), next(iter(groups.values()))).add(name)
        return groups

    def record(self, values: InputValues) -> Recording:
        """Runs a pass, and keeps a copy of all that goes into and comes out of each module."""
        backend, recording = self._backend, Recording()
        copies: dict[Hashable, tuple[Any, Array]] = {}  # each with its tensor, whose id must not be used again

        def copied(value: Any) -> list[Array]:
            for tensor in backend.tensors(value):
                if backend.identity(tensor) not in copies:
                    copies[backend.identity(tensor)] = tensor, backend.to_numpy(tensor)
            return [copies[backend.identity(tensor)][1] for tensor in backend.tensors(value)]

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            recording.inputs[site] = copied((args, kwargs))
            output = call(*args, **kwargs)
            recording.outputs[site] = copied(output)
            return output

        with self._passes.running(), backend.intercept(handler):
            recording.outputs[ROOT] = [backend.run(values.batch()).logits]
        return recording

    def differences_from(self, recording: Recording, values: InputValues) -> dict[CallSite, float]:
        """Runs a pass, and gives the calls that differ from the recording by themselves, each with its relative gap.

        A value that differs is replaced by the recorded one at once. So what follows is judged on the recorded input,
        and is not blamed for an earlier module's fault.
        """
        backend = self._backend
        found: dict[CallSite, float] = {}
        open_calls = [ROOT]

        def corrected(value: Any, recorded: list[Array], culprit: CallSite) -> Any:
            pairs = zip(backend.tensors(value), recorded, strict=False)
            gaps = {id(tensor): (relative_gap(backend.to_numpy(tensor), array), array) for tensor, array in pairs}

            def put_back(tensor: Any) -> Any:
                gap, array = gaps.get(id(tensor), (0.0, np.empty(0)))
                if not gap:
                    return tensor
                found[culprit] = max(gap, found.get(culprit, 0))
                return backend.watch(backend.like(array, tensor))[0]

            return backend.map_tensors(put_back, value) if any(gap for gap, _ in gaps.values()) else value

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            # An argument that differs was changed by a function in the caller.
            args, kwargs = corrected((args, kwargs), recording.inputs.get(site, []), open_calls[-1])
            open_calls.append(site)
            output = call(*args, **kwargs)
            return corrected(output, recording.outputs.get(site, []), open_calls.pop())

        with self._passes.running(), backend.intercept(handler):
            logits = backend.run(values.batch()).logits
        gap = relative_gap(logits, recording.outputs[ROOT][0])
        if gap and not found:
            found[ROOT] = gap
        return found

    def noise_replay(self, values: InputValues) -> ReplayedNoise:
        """Finds the masks and noise that differ between passes, and gives an intervention that replays the first's."""
        return ReplayedNoise(self._backend.varying_noise(lambda: predict(self._passes, values)))

    @staticmethod
    def output_replay(recording: Recording, sites: Collection[CallSite]) -> ReplayedOutputs:
        """An intervention that makes these calls repeat what they did in the recording."""
        usable = [site for site in sites if recording.inputs.get(site)]
        return ReplayedOutputs({site: (recording.inputs[site][0], recording.outputs[site][0]) for site in usable})
