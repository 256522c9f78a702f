"""HTTP for every model call. httpx is imported only by those who use it, since that is a quarter of a cold start."""

from typing import TYPE_CHECKING

__all__ = ["LeasingTransport"]

if TYPE_CHECKING:
    from .leasing import LeasingTransport
else:

    def __getattr__(name):
        if name != "LeasingTransport":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .leasing import LeasingTransport

        return LeasingTransport
