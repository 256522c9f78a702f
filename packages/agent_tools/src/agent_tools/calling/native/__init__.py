"""How each wire format writes tools, calls and results: one adapter a format."""
