"""Reports the calls of a script's Keras layers to the observer's log."""

import functools
import inspect
import random
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from camboard.models.advice import KERAS_ADVICE
from camboard.models.backends.keras3.backend import own_variables
from camboard.models.observer.log import SkippedKeys, Watcher, users_line
from camboard.util.arrays import Array, digest


class KerasWatcher(Watcher):
    """Watches every Keras layer in the process."""

    advice = KERAS_ADVICE

    def install(self) -> None:
        """Patches Keras, for good, to report new layers, calls, gradients and training. `fit` runs unwatched."""
        tf.config.run_functions_eagerly(True)  # `predict` would hide its values in a graph
        create, call, fit = keras.Layer.__init__, keras.Layer.__call__, keras.Model.fit
        apply, gradient = keras.optimizers.Optimizer.apply, tf.GradientTape.gradient
        load = keras.Model.load_weights
        scores: list[Any] = []  # the latest model call's output, if it has one row per image

        @functools.wraps(create)
        def created(layer: Any, *args: Any, **kwargs: Any) -> None:
            create(layer, *args, **kwargs)
            self.made(layer)

        # Keras reads this signature to save and load a layer, in a way that does not look behind a wrapper.
        created.__signature__ = inspect.signature(create)  # type: ignore[attr-defined]

        @functools.wraps(call)
        def called(layer: Any, *args: Any, **kwargs: Any) -> Any:
            symbolic = any(isinstance(leaf, keras.KerasTensor) for leaf in tf.nest.flatten((args, kwargs)))
            if symbolic or not tf.executing_eagerly():
                return call(layer, *args, **kwargs)
            if not layer.built and not layer._layers:
                call(layer, *args, **kwargs)  # makes its weights, which must exist to be read or held
            output = self.called(layer, functools.partial(call, layer), args, kwargs)
            if not self._open:
                rows = [leaf for leaf in tf.nest.flatten(output) if tf.is_tensor(leaf) and leaf.shape.rank == 2]
                scores[:] = rows[-1:]
            return output

        @functools.wraps(gradient)
        def differentiated(tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
            if not scores or self._suspended or not tf.executing_eagerly():
                return gradient(tape, target, sources, *args, **kwargs)
            self.scored(target)
            # A tape can be asked only once, so the model's output is added to what the script asks for.
            asked, [at_output] = gradient(tape, target, (sources, scores), *args, **kwargs)
            if at_output is not None:
                self.differentiated(tf.convert_to_tensor(at_output))
            return asked

        @functools.wraps(fit)
        def fitted(*args: Any, **kwargs: Any) -> Any:
            self.trained()
            tf.config.run_functions_eagerly(False)
            try:
                with self.suspended():
                    return fit(*args, **kwargs)
            finally:
                tf.config.run_functions_eagerly(True)

        @functools.wraps(apply)
        def applied(*args: Any, **kwargs: Any) -> Any:
            self.trained()
            return apply(*args, **kwargs)

        @functools.wraps(load)
        def loaded(model: Any, *args: Any, **kwargs: Any) -> Any:
            before = self._matrices(model) if kwargs.get("skip_mismatch") else {}
            outcome = load(model, *args, **kwargs)
            after = self._matrices(model) if before else {}
            if missing := tuple(name for name in before if before[name] == after.get(name)):
                self.log.skipped.append(SkippedKeys(users_line(), missing, ()))
            return outcome

        keras.Model.load_weights = loaded
        keras.Layer.__init__, keras.Layer.__call__, keras.Model.fit = created, called, fitted
        keras.optimizers.Optimizer.apply, tf.GradientTape.gradient = applied, differentiated

    def _matrices(self, model: Any) -> dict[str, str]:
        """A digest of each kernel, by name. One that is the same before and after `load_weights` was skipped."""
        variables = ((layer, one) for layer in model._flatten_layers() for one in own_variables(layer))
        return {f"{layer.name}.{one.name}": digest(one.numpy()) for layer, one in variables if len(one.shape) > 1}

    def name(self, module: Any, outermost: bool) -> str:
        """The name that Keras or the user gave the layer."""
        return str(module.name)

    def arrays(self, value: Any) -> list[Array]:
        """The tensors in a value, and its NumPy arrays, which Keras takes as well."""
        return [np.asarray(leaf) for leaf in tf.nest.flatten(value) if isinstance(leaf, tf.Tensor | np.ndarray)]

    def like(self, array: Array, tensor: Any) -> Any:
        """The array as a tensor of the same type, nested in a list or dict if the original is."""
        return tf.nest.map_structure(lambda leaf: tf.cast(array, leaf.dtype), tensor)

    def own_weights(self, module: Any) -> list[Array]:
        """The values of the layer's own variables, trainable or not."""
        return [np.asarray(variable.numpy()) for variable in own_variables(module)]

    def set_own_weights(self, module: Any, arrays: list[Array]) -> None:
        """Assigns the arrays to the layer's own variables."""
        for variable, array in zip(own_variables(module), arrays, strict=False):
            variable.assign(array)

    def is_model(self, module: Any) -> bool:
        """Whether it has weights, or is a model that has yet to make them."""
        return bool(module.weights) or (isinstance(module, keras.Model) and not module.built)

    def in_training(self, module: Any, kwargs: dict[str, Any]) -> bool:
        """Whether the call was given `training=True`."""
        return bool(kwargs.get("training"))

    def uses_batch_statistics(self, module: Any, kwargs: dict[str, Any]) -> bool:
        """Whether it is a trainable BatchNorm that was given `training=True`. A frozen one ignores that."""
        return isinstance(module, keras.layers.BatchNormalization) and module.trainable and bool(kwargs.get("training"))

    def seed(self, module: Any, seed: int) -> None:
        """Seeds Python, NumPy, TensorFlow and the layer's own generators."""
        random.seed(seed)
        np.random.seed(seed)
        tf.random.set_seed(seed)
        for generator in module._seed_generators:
            generator.state.assign([seed, 0])
