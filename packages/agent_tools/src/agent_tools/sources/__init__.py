"""Ready-made tools: one module a source."""
