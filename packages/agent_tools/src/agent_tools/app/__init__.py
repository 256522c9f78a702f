"""The command line, the chat server and its page."""
