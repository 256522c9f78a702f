"""Calling through a provider's tool API.

``request`` writes the tools, calls and results into a request, with the adapter of its wire format. Each adapter is a
module named for that format, and has no I/O.
"""
