"""Replies that are kept in a file, and given again for the same request."""
