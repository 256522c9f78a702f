"""Conversations in SQLite or PostgreSQL, through SQLAlchemy Core. ``store.py`` is the way in."""
