"""The certificates that the client trusts, and the messages for TLS failures."""

import re
import socket
import ssl
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from nodeyard.client.errors import Misdirected, Unreachable
from nodeyard.client.tls_socket import SharedSocket
from nodeyard.util import limits
from nodeyard.util.text import decode
from nodeyard.util.units import format_size

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]*)-----END CERTIFICATE-----")
# OpenSSL's X509_V_ERR codes.
_OUT_OF_DATE = (9, 10)
_WRONG_NAME = (62, 64)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")
_PROBE_SECONDS = 2.0


class Trust:
    """The certificates in the file at `path`, or the system's authorities if there is no path.

    If `pinned`, only the file's first certificate is trusted, and host names are not checked. A
    file that cannot be used raises ValueError.
    """

    def __init__(self, path: Path | None, *, pinned: bool = False) -> None:
        self._path = path
        self._pinned = pinned
        self.certificates = _read(path, 1 if pinned else None) if path else None
        if path:
            try:
                _ = self.context
            except (ssl.SSLError, ValueError):
                raise ValueError(f"{path} holds no certificate that can be read") from None

    @cached_property
    def context(self) -> ssl.SSLContext:
        """The TLS context. It is made on first use, since the system's authorities load slowly."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.sslsocket_class = SharedSocket
        context.check_hostname = not self._pinned
        # Accept a trusted certificate even if it is not a root authority.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.certificates is None:
            context.load_default_certs()
        else:
            context.load_verify_locations(cadata=self.certificates)
        return context

    def failure(self, url: str, error: Exception, *, proxied: bool) -> Unreachable:
        """Return the error that explains why no connection to `url` could be made."""
        if isinstance(error, ssl.SSLCertVerificationError):
            cause, remedy = error.verify_message.rstrip("."), self._remedy(error.verify_code)
            return Misdirected(f"the certificate of {url} is not trusted: {cause}; {remedy}")
        if isinstance(error, ssl.SSLError) and getattr(error, "reason", None) in _NOT_TLS:
            plain = url.replace("https", "http", 1)
            return Misdirected(
                f"the server at {url} does not use TLS; set `tls` in its config, or use {plain}"
            )
        way = " through the environment's proxy" * proxied
        return Unreachable(f"cannot reach a Nodeyard server at {url}{way}: {error}")

    def _remedy(self, code: int) -> str:
        if code in _OUT_OF_DATE:
            return "give the server a current certificate, or set this machine's clock"
        if self._pinned:
            return f"it is not the one that is now in {self._path}, so restart the server"
        if code in _WRONG_NAME:
            return "use a host name that the certificate lists, or reissue it with this name"
        if self._path:
            return f"{self._path} must hold it, or the authority that signed it"
        return "name the file of its authority with --ca or NODEYARD_CA"


def refuse_if_tls(url: str) -> None:
    """Raise Misdirected if the server at a plain HTTP URL expects TLS. No secret is sent."""
    parts = urlsplit(url)
    if parts.scheme != "http":
        return
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        with socket.create_connection((parts.hostname, parts.port or 80), _PROBE_SECONDS) as plain:
            context.wrap_socket(plain, server_hostname=parts.hostname).close()
    except ssl.SSLCertVerificationError:  # the server speaks TLS; this context trusts no one
        secure = url.replace("http", "https", 1)
        raise Misdirected(f"the server at {url} expects TLS; use {secure}") from None
    except OSError:
        pass


def _read(path: Path, most: int | None) -> str | bytes:
    """Return the file's PEM certificates alone, or its raw content, which may be DER."""
    try:
        with path.open("rb") as file:
            content = file.read(limits.CERTIFICATE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read the certificate {path}: {error.strerror}") from None
    if len(content) > limits.CERTIFICATE_BYTES:
        limit = format_size(limits.CERTIFICATE_BYTES)
        raise ValueError(f"{path} is larger than the limit of {limit} for certificates")
    blocks = (
        "\n".join((ssl.PEM_HEADER, *body.split(), ssl.PEM_FOOTER, ""))
        for body in _PEM.findall(decode(content))[:most]
    )
    return "".join(blocks) or content
