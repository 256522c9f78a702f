"""Turns that run on Temporal workers. Only ids go through Temporal; all else goes through the database."""
