"""Notes the weights that a user's `load_state_dict(..., strict=False)` passes over in silence."""

import functools
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from torch import nn

from camboard.models.observer.log import SkippedKeys, users_line


def noting_skipped_keys(found: list[SkippedKeys]) -> AbstractContextManager[object]:
    """Inside the block, each loading that leaves some of a model's weights as they were adds to `found`."""
    load = nn.Module.load_state_dict

    @functools.wraps(load)
    def loaded(module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        keys = load(module, state_dict, *args, **kwargs)
        if missing := tuple(key for key in keys.missing_keys if not key.endswith("num_batches_tracked")):
            nested = {key: value for key in keys.unexpected_keys if isinstance(value := state_dict.get(key), Mapping)}
            inner = next((key for key in nested if any(str(one).endswith(missing[0]) for one in nested[key])), None)
            unused = tuple(nested[inner] if inner else keys.unexpected_keys)
            found.append(SkippedKeys(users_line(), missing, unused, inner))
        return keys

    return mock.patch.object(nn.Module, "load_state_dict", loaded)
