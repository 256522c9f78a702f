"""The proxy and the certificates that the environment asks for, by httpx's rules."""

from __future__ import annotations

import ssl
import sys
from functools import cache
from os import environ

from .messages import URL, TransportError


def proxy_for(url: URL) -> str | None:
    has_system_settings = sys.platform in ("darwin", "win32")
    if not has_system_settings and not any(name.lower().endswith("_proxy") for name in environ):
        return None
    import urllib.request  # It is slow to import.

    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def default_tls() -> ssl.SSLContext:
    file = environ.get("SSL_CERT_FILE")
    try:
        return _trusting(file, environ.get("SSL_CERT_DIR"))
    except OSError as error:
        raise TransportError(f"SSL_CERT_FILE, {file}, cannot be read: {error}", "ConnectError") from None


@cache  # Loading the certificates takes 50 ms.
def _trusting(file: str | None, folder: str | None) -> ssl.SSLContext:
    if folder and not file:
        return ssl.create_default_context(capath=folder)
    import certifi

    return ssl.create_default_context(cafile=file or certifi.where())
