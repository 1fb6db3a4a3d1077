"""Command lines for the OpenSSH client, 8.5 or later. The SDK and `node ssh` both use them."""

import ipaddress
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from nodeyard.util.text import quote

# Addresses and users go into a command line, and a jump host's shell, so their characters are
# limited.
_ADDRESS = re.compile(r"[A-Za-z0-9_:][A-Za-z0-9_:.-]{0,252}(%[A-Za-z0-9_.-]{1,15})?")
_USER = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}")
PUBLIC_KEY = re.compile(
    r"(?:^|\s)((?:ssh|ecdsa|sk)-[A-Za-z0-9@.-]+)\s+(AAAA[A-Za-z0-9+/]+={0,2})(?=\s|$)"
)
CERTIFICATE = "-cert-v01@openssh.com"
"""The end of a certificate's key type."""
_AUTHORITY = "@cert-authority"


class _Connection(Protocol):
    @property
    def address(self) -> str | None: ...
    @property
    def port(self) -> int | None: ...
    @property
    def user(self) -> str | None: ...
    @property
    def host_keys(self) -> Sequence[str]: ...
    @property
    def details(self) -> Mapping[str, str]: ...


def bare_key(line: str) -> str:
    """Return the type and the key from a line of a .pub file, of known_hosts or of ssh-keyscan."""
    keys = PUBLIC_KEY.findall(line)
    if len(keys) != 1:
        raise ValueError("expected one OpenSSH public key, such as 'ssh-ed25519 AAAA…'")
    return " ".join(keys[0])


def without_host(line: str) -> str:
    """Like `bare_key`, but keep the mark of a certificate authority."""
    return f"{_AUTHORITY} {bare_key(line)}" if line.startswith(_AUTHORITY) else bare_key(line)


def known_hosts(host_keys: Sequence[str]) -> list[str]:
    """Return the lines that trust these host keys and certificate authorities, for any host."""
    lines = []
    for line in host_keys:
        key, first_word = bare_key(line), line.split()[0]
        if first_word == "@revoked":
            raise ValueError("a host key that is marked @revoked cannot be trusted; leave it out")
        # A machine's .pub files can include its certificates, which ssh cannot pin.
        if CERTIFICATE not in key:
            lines.append(f"{_AUTHORITY} * {key}" if first_word == _AUTHORITY else f"* {key}")
    if host_keys and not lines:
        raise ValueError(
            "a host certificate cannot be pinned; give the host's plain key, "
            f"or the key of its authority as '{_AUTHORITY} ssh-ed25519 AAAA…'"
        )
    return lines


def _is_address(text: str) -> bool:
    if ":" in text or "%" in text:
        try:
            ipaddress.IPv6Address(text)
        except ValueError:
            return False
    return bool(_ADDRESS.fullmatch(text))


def _address_hint(text: str) -> str:
    if "@" in text:
        return "; give the user separately"
    if re.fullmatch(r"(\[.*\]|[^:]*):\d+", text):
        return "; give the port separately"
    return "; leave out the brackets" if text.startswith("[") else ""


@dataclass(frozen=True, kw_only=True, slots=True)
class Hop:
    """One SSH server, and the jump host through which it is reached, if any."""

    address: str
    port: int = 22
    user: str | None = None
    host_keys: tuple[str, ...] = ()
    jump: "Hop | None" = None

    def __post_init__(self) -> None:
        if not _is_address(self.address):
            hint = _address_hint(self.address)
            raise ValueError(f"{quote(self.address)} is not a host name or an IP address{hint}")
        if self.user is not None and not _USER.fullmatch(self.user):
            raise ValueError(f"{quote(self.user)} is not a user name")
        known_hosts(self.host_keys)

    @classmethod
    def of(cls, connection: _Connection) -> Self:
        details, jump = connection.details, None
        if "jump_address" in details:
            jump = cls(
                address=details["jump_address"],
                port=int(details.get("jump_port", 22)),
                user=details.get("jump_user"),
                host_keys=tuple(details.get("jump_host_keys", "").splitlines()),
            )
        return cls(
            address=connection.address or "",
            port=connection.port or 22,
            user=connection.user,
            host_keys=tuple(connection.host_keys),
            jump=jump,
        )

    def command_line(self, options: Sequence[str], jump_options: Sequence[str] = ()) -> list[str]:
        """Return the ssh command line, up to where the remote command goes."""
        flags = [*self.flags(jump_options), "-o", "ControlPath=none"]
        user = ["-l", self.user] if self.user else []
        return ["ssh", *flags, *options, "-p", str(self.port), *user, "--", self.address]

    def flags(self, jump_options: Sequence[str] = ()) -> list[str]:
        """Return the options that pin its host keys, and lead through its jump host."""
        # Use no known_hosts file: nodes reuse addresses, so only the pinned host keys count.
        settings = ["UserKnownHostsFile=/dev/null", "GlobalKnownHostsFile=/dev/null"]
        settings += ["CheckHostIP=no", "UpdateHostKeys=no", "LogLevel=ERROR"]
        if self.host_keys:
            lines = " ".join(f'"{line}"' for line in known_hosts(self.host_keys))
            settings += [
                "StrictHostKeyChecking=yes",
                "VerifyHostKeyDNS=no",
                # A host certificate must list this name.
                f"HostKeyAlias={self.address}",
                f'KnownHostsCommand=/usr/bin/env printf "%%s\\n" {lines}',
            ]
        else:
            settings.append("StrictHostKeyChecking=no")
        if self.jump:
            proxy = self.jump.command_line([*jump_options, "-W", f"[{self.address}]:{self.port}"])
            settings.append("ProxyCommand=" + shlex.join(proxy).replace("%", "%%"))
        return [word for setting in settings for word in ("-o", setting)]


def config_path(path: object) -> str:
    """Return a path as the value of one of ssh's options."""
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


def identity_option(path: object) -> list[str]:
    return ["-o", f"IdentityFile={config_path(path)}"]


def forward_option(local: object, remote: str) -> list[str]:
    """Return the options that forward one Unix socket to another, or else end the login."""
    ends = (re.sub(r"[\\:]", r"\\\g<0>", str(end)).replace("%", "%%") for end in (local, remote))
    return ["-o", "ExitOnForwardFailure=yes", "-L", ":".join(ends)]
