"""Calls and results as a context holds them. Nothing here runs a tool or needs a run."""
