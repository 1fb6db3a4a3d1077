"""Command lines for the OpenSSH client, 8.5 or later. The SDK and `node ssh` both use them."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from nodeyard.text import quote

# These reach a command line, and with a jump host a shell, so they are kept plain.
_ADDRESS = re.compile(r"[A-Za-z0-9_:][A-Za-z0-9_:.-]{0,252}")
_USER = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}")
_KEY = re.compile(
    r"(?:^|\s)((?:ssh|ecdsa|sk)-[A-Za-z0-9@.-]+)\s+(AAAA[A-Za-z0-9+/]+={0,2})(?=\s|$)"
)
_ALIAS = "nodeyard-node"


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
    keys = _KEY.findall(line)
    if len(keys) != 1:
        raise ValueError("expected one OpenSSH public key, such as 'ssh-ed25519 AAAA…'")
    return " ".join(keys[0])


@dataclass(frozen=True, kw_only=True, slots=True)
class Hop:
    """One SSH server, and the way to it."""

    address: str
    port: int = 22
    user: str | None = None
    host_keys: tuple[str, ...] = ()
    jump: "Hop | None" = None

    def __post_init__(self) -> None:
        if not _ADDRESS.fullmatch(self.address):
            raise ValueError(f"{quote(self.address)} is not a host name or an IP address")
        if self.user is not None and not _USER.fullmatch(self.user):
            raise ValueError(f"{quote(self.user)} is not a user name")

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
        """Return the line up to the remote command."""
        flags = [*self.flags(jump_options), "-o", "ControlPath=none"]
        user = ["-l", self.user] if self.user else []
        return ["ssh", *flags, *options, "-p", str(self.port), *user, "--", self.address]

    def flags(self, jump_options: Sequence[str] = ()) -> list[str]:
        """Return the options that pin its host keys, and lead through its jump host."""
        # No known_hosts file is read or written: addresses are reused, and the pins decide.
        settings = ["UserKnownHostsFile=/dev/null", "GlobalKnownHostsFile=/dev/null"]
        settings += ["CheckHostIP=no", "UpdateHostKeys=no", "LogLevel=ERROR"]
        if self.host_keys:
            lines = " ".join(f'"{_ALIAS} {bare_key(key)}"' for key in self.host_keys)
            settings += [
                "StrictHostKeyChecking=yes",
                "VerifyHostKeyDNS=no",
                f"HostKeyAlias={_ALIAS}",
                f'KnownHostsCommand=/usr/bin/env printf "%%s\\n" {lines}',
            ]
        else:
            settings.append("StrictHostKeyChecking=no")
        if self.jump:
            proxy = self.jump.command_line([*jump_options, "-W", f"[{self.address}]:{self.port}"])
            settings.append("ProxyCommand=" + shlex.join(proxy).replace("%", "%%"))
        return [word for setting in settings for word in ("-o", setting)]


def identity_option(path: object) -> list[str]:
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return ["-o", f'IdentityFile="{escaped}"']
