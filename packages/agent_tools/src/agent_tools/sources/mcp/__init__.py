"""Tools from Model Context Protocol servers."""

from .server import MCPServer

__all__ = ["MCPServer"]
