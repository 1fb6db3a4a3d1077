"""The URL of a proxy, read as kubectl reads it."""

from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_FORM = "not of the form SCHEME://HOST:PORT, where SCHEME is http, https or socks5"


@dataclass(frozen=True, repr=False, slots=True)
class Proxy:
    scheme: str
    address: str
    user: str
    password: str

    @classmethod
    def parse(cls, text: str) -> "Proxy":
        """Raises a ValueError that does not quote the URL, since it may hold a password."""
        try:
            url = urlsplit(text.strip())
            port = url.port or _PORTS[url.scheme]
        except (ValueError, KeyError):
            raise ValueError(_FORM) from None
        # An `@` after the host means that an unescaped password has cut the URL short.
        if url.scheme not in _PORTS or not url.hostname or "@" in "".join(url[2:]):
            raise ValueError(_FORM)
        host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
        user, password = unquote(url.username or ""), unquote(url.password or "")
        return cls(url.scheme.removesuffix("h"), f"{host}:{port}", user, password)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}"

    @property
    def has_login(self) -> bool:
        return bool(self.user or self.password)

    def url(self) -> str:
        """Return the whole URL, for kubectl."""
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@"
        return f"{self.scheme}://{login if self.has_login else ''}{self.address}"

    def python_url(self) -> str:
        """Return it for Python's libraries. Only with `socks5h` does the proxy resolve names."""
        return self.url().replace("socks5:", "socks5h:", 1)
