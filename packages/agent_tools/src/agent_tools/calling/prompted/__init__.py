"""Calling for models without a tool API: the prompt describes the tools."""
