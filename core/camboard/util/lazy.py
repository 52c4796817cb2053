"""A cached property that never makes one thread wait for another."""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """Computes an attribute on first use, and keeps it on the instance.

        Python 3.11's own takes one lock for all instances of a class, so one visitor's slow property would delay
        every other visitor's.
        """

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


__all__ = ["cached_property"]
