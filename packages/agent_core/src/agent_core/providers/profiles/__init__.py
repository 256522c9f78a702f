"""What we know of a model, how a request is fitted to that, and how a refusal corrects it."""
