"""The conversation: parts, messages, the log that holds them, and its stored form."""
