"""Plumbing that knows nothing about agents."""
