"""How a model is told about tools and how its calls are read: through its API, or as text."""
