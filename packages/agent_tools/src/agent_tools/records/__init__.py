"""Calls and results in the log, the calls still pending, and decisions about them."""
