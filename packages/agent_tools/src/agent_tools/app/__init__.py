"""The command line, the chat server and its page."""

CHOSEN_MODEL = "app.model"
"""The state key of the model that a conversation's user has picked, on the page or in the terminal."""
