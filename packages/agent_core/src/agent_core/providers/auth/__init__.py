"""Addresses and credentials. ``access`` serves API keys, and each cloud has a module that defines ``CloudAccess``."""
