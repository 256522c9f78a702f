"""What a proxy in front of a server says, for the sources that speak HTTP."""

GATEWAY_FAILURES = (502, 504, 520, 524)
"""The proxy has lost its own connection, or has given up waiting, so the server may have acted on the request."""
