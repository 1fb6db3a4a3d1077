"""Turns a kubeconfig's context into what a request needs: an address, TLS and a header."""

import base64
import math
import re
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nodeyard.sdk import Context, Rejected
from nodeyard_kubernetes import exec_plugin
from nodeyard_kubernetes.kubeconfig import Choice, Cluster, User, read
from nodeyard_kubernetes.proxies import Proxy

_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
_NOT_PEM = "the kubeconfig's certificate-authority is not in PEM form"


@dataclass(frozen=True, kw_only=True, repr=False, slots=True)
class Login:
    server: str
    server_name: str | None
    proxy: Proxy | None
    verifies: bool
    authority: bytes
    identity: bytes
    """The client's certificate and key, if it has them."""
    authorization: str | None = field(compare=False)
    """This and `expires_at` are not compared, so that a new token can reuse the connections."""
    expires_at: float = field(compare=False)

    def public_cluster(self) -> dict[str, Any]:
        """Return the `cluster` section, but for its proxy, of a kubeconfig for a node's holder."""
        # kubectl refuses to have an authority and also skip verification.
        authority = self.authority if self.verifies else b""
        cluster = {
            "server": self.server,
            "tls-server-name": self.server_name,
            "insecure-skip-tls-verify": not self.verifies,
            "certificate-authority-data": base64.b64encode(authority).decode(),
        }
        return {key: value for key, value in cluster.items() if value}

    def tls(self) -> ssl.SSLContext:
        """Return a context that trusts what kubectl trusts."""
        # The flags of `ssl.create_default_context` depend on the version of Python.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the authority need not be a root
        tls.hostname_checks_common_name = False
        try:
            if self.authority:
                tls.load_verify_locations(cadata=self.authority.decode("ascii"))
            else:
                tls.load_default_certs()
        except (ssl.SSLError, ValueError):
            raise Rejected(_NOT_PEM) from None
        if not self.verifies:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if self.identity:
            with tempfile.NamedTemporaryFile() as file:  # `ssl` reads a key only from a file
                file.write(self.identity)
                file.flush()
                try:
                    tls.load_cert_chain(file.name, password="")
                except ssl.SSLError:
                    raise Rejected(
                        "the kubeconfig's client-certificate and client-key are not a pair in PEM "
                        "form, without a passphrase"
                    ) from None
        return tls


def log_in(choice: Choice, context: Context) -> Login:
    """Read the files that the context names, and run its plugin. No request is made."""
    cluster, user = choice.cluster, choice.user
    if user.impersonates:
        # Ignoring `as` would give the driver more rights than the operator intended.
        raise Rejected("the kubeconfig's user impersonates another (`as`), which is not supported")
    authority, proxy = _authority(cluster), _proxy(cluster)
    certificate = _content(
        "client-certificate", user.client_certificate_data, user.client_certificate
    )
    key = _content("client-key", user.client_key_data, user.client_key)
    token, expires_at = _token(user), math.inf
    if user.plugin and not token:
        issued = exec_plugin.run(user.plugin, _for_plugin(cluster, authority), context)
        token = issued.token
        if issued.client_certificate_data:
            certificate = issued.client_certificate_data.encode()
            key = (issued.client_key_data or "").encode()
        if issued.expiration_timestamp:
            expires_at = issued.expiration_timestamp.timestamp()
    for secret in (user.client_key_data, key.decode(errors="replace"), proxy and proxy.password):
        if secret:
            context.conceal(secret)
    return Login(
        server=_server(cluster),
        server_name=cluster.tls_server_name,
        proxy=proxy,
        verifies=not cluster.insecure_skip_tls_verify,
        authority=authority,
        identity=b"\n".join(filter(None, (certificate, key))),
        authorization=_authorization(user, token, context),
        expires_at=expires_at,
    )


def _server(cluster: Cluster) -> str:
    server = cluster.server.strip().rstrip("/")
    with suppress(ValueError):
        url = urlsplit(server if "://" in server else f"https://{server}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.username:
            return url.geturl()
    raise Rejected("the kubeconfig's `server` is not of the form https://HOST:PORT")


def _proxy(cluster: Cluster) -> Proxy | None:
    try:
        return Proxy.parse(cluster.proxy_url) if cluster.proxy_url else None
    except ValueError as error:
        raise Rejected(f"the kubeconfig's `proxy-url` is {error}") from None


def _authority(cluster: Cluster) -> bytes:
    """Return only the certificates. Holders are given them, and the file may also hold a key."""
    content = _content(
        "certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority
    )
    certificates = _CERTIFICATE.findall(content)
    if content and not certificates:
        raise Rejected(_NOT_PEM)
    return b"".join(each + b"\n" for each in certificates)


def _content(key: str, data: str | None, path: Path | None) -> bytes:
    if not data:
        return read(path) if path else b""
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise Rejected(f"the kubeconfig's {key}-data is not base64") from None


def _token(user: User) -> str | None:
    if user.token_file:
        return read(user.token_file).decode("utf-8-sig", "replace")
    if user.auth_provider:
        raise Rejected("the kubeconfig's `auth-provider` is not supported; use an `exec` plugin")
    return user.token


def _authorization(user: User, token: str | None, context: Context) -> str | None:
    if token:
        scheme, secret = "Bearer", token.strip()
    elif user.username and user.password:
        context.conceal(user.password)
        login = f"{user.username}:{user.password}"
        scheme, secret = "Basic", base64.b64encode(login.encode()).decode()
    else:
        return None
    context.conceal(secret)
    if not (secret.isascii() and secret.isprintable()):
        raise Rejected(
            "the kubeconfig's token holds a line break, or a character that is not ASCII"
        )
    return f"{scheme} {secret}"


def _for_plugin(cluster: Cluster, authority: bytes) -> dict[str, Any]:
    told = cluster.model_dump(
        by_alias=True,
        exclude_none=True,
        include={"server", "tls_server_name", "insecure_skip_tls_verify", "proxy_url"},
    )
    told["certificate-authority-data"] = base64.b64encode(authority).decode()
    for each in cluster.extensions:
        if each.get("name") == _PLUGIN_EXTENSION:
            told["config"] = each.get("extension")
    return told
