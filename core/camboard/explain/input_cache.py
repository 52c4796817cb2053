"""The part of the tensor cache that belongs to one model and one input."""

from camboard.models.inputs import ModelInput
from camboard.models.model import Model
from camboard.util.cache import Entry, TensorCache


class InputCache:
    """Keys each entry by the model, the input and a name. It stores nothing for a model whose passes vary."""

    def __init__(self, cache: TensorCache | None, model: Model, model_input: ModelInput) -> None:
        self._cache, self._model, self._input = cache, model, model_input

    def get(self, *name: object) -> Entry | None:
        """The arrays that were stored under this name, or None."""
        cache = self._usable()
        return cache.get(self._key(name), self._model.cacheable_on_disk) if cache else None

    def put(self, arrays: Entry, *name: object) -> Entry:
        """Stores the arrays under this name, and gives them back."""
        cache = self._usable()
        return cache.put(self._key(name), arrays, self._model.cacheable_on_disk) if cache else arrays

    def _usable(self) -> TensorCache | None:
        return self._cache if self._cache and not self._model.varies(self._input.tensor) else None

    def _key(self, name: tuple[object, ...]) -> str:
        return self._model.cache_key(self._input.digest, *name)
