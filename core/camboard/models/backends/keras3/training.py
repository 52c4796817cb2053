"""A Keras callback that reports each epoch."""

from typing import Any

import keras


class EpochCallback(keras.callbacks.Callback):
    """Calls its `EpochHooks` before the first epoch of each `fit`, after every epoch, and at the end."""

    def __init__(self, hooks: Any) -> None:
        super().__init__()
        self._hooks, self._is_first = hooks, True

    def on_train_begin(self, logs: Any = None) -> None:
        """Keras does not say here which epoch it starts from."""
        self._is_first = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Reports the model as the training finds it."""
        if self._is_first:
            self._is_first = False
            self._hooks.first_epoch_begins(self.model, epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Keras counts the epochs from 0."""
        self._hooks.epoch_ends(self.model, epoch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        """Reports the end."""
        self._hooks.training_ends()
