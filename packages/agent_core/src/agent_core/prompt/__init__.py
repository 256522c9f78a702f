"""What the model is asked: templates, the user's message, and typed output."""
