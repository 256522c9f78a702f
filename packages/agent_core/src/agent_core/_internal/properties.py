"""``cached_property`` without the lock that it has in Python 3.11.

That lock is shared by all of a class's objects. A child that is forked while another thread holds it waits for ever.
"""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """A property that is worked out once. Threads that race may each work it out."""

        def __get__(self, instance: object, owner: object = None) -> object:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))
