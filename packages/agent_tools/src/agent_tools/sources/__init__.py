"""Ready-made tools, with a module or a package for each source, and the helpers that several of them share."""
