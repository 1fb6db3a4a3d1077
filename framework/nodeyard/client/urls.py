"""Reading a server's URL, and finding the proxy that leads to it."""

import ipaddress
import os
import re
from urllib.parse import SplitResult, quote, urlsplit

from nodeyard.client.errors import Misdirected


def checked_url(text: str, default_scheme: str) -> str:
    try:
        url = _split(text.strip(), default_scheme)
        if url.scheme not in ("http", "https") or "@" in url.netloc or url.query or url.fragment:
            raise ValueError
        path = quote(url.path.rstrip("/"), safe="/%")
        return f"{url.scheme}://{url.netloc.encode('idna').decode()}{path}"
    except ValueError:
        raise ValueError(
            "a server's URL looks like http://HOST:PORT or https://HOST:PORT"
        ) from None


def proxy_for(url: str) -> SplitResult | None:
    """Return the proxy that the environment names for `url`."""
    parts = urlsplit(url)
    # A proxy cannot reach this machine's loopback, and should not see the token.
    if _is_local(parts.hostname or "") or not any(n.lower().endswith("_proxy") for n in os.environ):
        return None
    import urllib.request  # slow to import

    proxies = urllib.request.getproxies_environment()
    named = proxies.get(parts.scheme) or proxies.get("all")
    if not named or any(map(urllib.request.proxy_bypass, (parts.netloc, parts.hostname or ""))):
        return None
    try:
        if (proxy := _split(named, "http")).scheme != "http":
            raise ValueError
    except ValueError:
        # The message leaves out the proxy's URL, which may hold a password.
        raise Misdirected(
            f"the environment's proxy for {url} must look like http://HOST:PORT; "
            f"correct it, or add {parts.hostname} to no_proxy"
        ) from None
    return proxy


def _split(text: str, default_scheme: str) -> SplitResult:
    url = urlsplit(text if "://" in text else f"{default_scheme}://{text}")
    if not url.hostname or url.port == 0 or re.search(r"[\x00-\x20\x7f]", url.netloc):
        raise ValueError
    url.hostname.encode("idna")  # raises for a name that DNS cannot look up
    return url


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
