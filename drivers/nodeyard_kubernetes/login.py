"""From a kubeconfig's context to what a request needs: an address, TLS and a header."""

import base64
import math
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nodeyard.sdk import Context, Rejected
from nodeyard_kubernetes import plugin
from nodeyard_kubernetes.kubeconfig import Choice, Cluster, User, read

_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, kw_only=True, repr=False, slots=True)
class Login:
    server: str
    server_name: str | None
    proxy: str | None
    verifies: bool
    authority: bytes
    identity: bytes
    """The client's certificate and key, if it has them."""
    authorization: str | None = field(compare=False)
    """Logins that differ only from here on are equal, and can share connections."""
    expires_at: float = field(compare=False)

    def public_cluster(self) -> dict[str, Any]:
        """Return the `cluster` of a kubeconfig for someone else."""
        cluster = {
            "server": self.server,
            "tls-server-name": self.server_name,
            "insecure-skip-tls-verify": not self.verifies,
            "certificate-authority-data": base64.b64encode(self.authority).decode(),
        }
        return {key: value for key, value in cluster.items() if value}

    def tls(self) -> ssl.SSLContext:
        try:
            tls = ssl.create_default_context(
                cadata=self.authority.decode("ascii", "ignore") or None
            )
        except (ssl.SSLError, ValueError):
            raise Rejected("the kubeconfig's certificate-authority is not in PEM form") from None
        # Python 3.13 is stricter than the certificates of many clusters.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verifies:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if self.identity:
            with tempfile.NamedTemporaryFile() as file:  # `ssl` takes a key in no other way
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
        # Ignoring it would use more rights than were meant.
        raise Rejected("the kubeconfig's user impersonates another (`as`), which is not supported")
    authority = _content(
        "certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority
    )
    certificate = _content(
        "client-certificate", user.client_certificate_data, user.client_certificate
    )
    key = _content("client-key", user.client_key_data, user.client_key)
    token, expires_at = _token(user), math.inf
    if user.plugin and not token:
        issued = plugin.run(user.plugin, _for_plugin(cluster, authority), context)
        token = issued.token
        if issued.client_certificate_data:
            certificate = issued.client_certificate_data.encode()
            key = (issued.client_key_data or "").encode()
        if issued.expiration_timestamp:
            expires_at = issued.expiration_timestamp.timestamp()
    proxy_password = urlsplit(cluster.proxy_url or "").password
    for secret in (user.client_key_data, key.decode(errors="replace"), proxy_password):
        if secret:
            context.conceal(secret)
    return Login(
        server=_server(cluster),
        server_name=cluster.tls_server_name,
        proxy=cluster.proxy_url,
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
        scheme, secret = (
            "Basic",
            base64.b64encode(f"{user.username}:{user.password}".encode()).decode(),
        )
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
