"""Models that run in this process: the provider, the engine that generates, and the loading of weights."""
