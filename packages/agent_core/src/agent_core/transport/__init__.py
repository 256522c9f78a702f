"""The httpx transport that carries every model call."""

from .leasing import LeasingTransport

__all__ = ["LeasingTransport"]
