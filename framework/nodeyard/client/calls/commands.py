"""Running commands on nodes, copying files, and connecting to nodes' ports."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from nodeyard.client.calls.base import Duration, _Calls, arguments, duration, new_key
from nodeyard.client.command_stream import CommandStream
from nodeyard.client.copy_commands import Copier
from nodeyard.client.process import CommandResult, RemoteProcess


class _Commands(_Calls):
    def start(
        self,
        node_id: str,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        timeout: Duration | None = None,
        merge: bool = False,
        terminal: tuple[int, int] | None = None,
        on_notice: Callable[[str], None] | None = None,
    ) -> RemoteProcess:
        """Start a job on a leased or held node. No shell interprets `argv`.

        With `merge`, the command's stderr may arrive as stdout, in the order in which the two were
        written. With `terminal`, which is a number of rows and of columns, the command runs in a
        terminal, and ends if its connection breaks. `on_notice` gets the server's warnings, which
        are otherwise logged.
        """
        request = {
            "command": arguments(argv),
            "env": dict(env or {}),
            "key": new_key(),
            "timeout": duration(timeout),
            "merge": merge,
            "terminal": terminal and {"rows": terminal[0], "columns": terminal[1]},
        }
        return RemoteProcess(CommandStream(self._transport, node_id, request), on_notice)

    def run(
        self,
        node_id: str,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        input: bytes = b"",
        timeout: Duration | None = None,
    ) -> CommandResult:
        """Run a job to its end, and return its status and all of its output."""
        stdout, stderr = io.BytesIO(), io.BytesIO()
        with self.start(node_id, argv, env=env, timeout=timeout) as process:
            status = process.communicate([input], stdout.write, stderr.write)
        return CommandResult(status=status, stdout=stdout.getvalue(), stderr=stderr.getvalue())

    def connect(self, node_id: str, port: int | Literal["ssh"]) -> RemoteProcess:
        """Connect to a TCP port of the node's `localhost`, or to the node's SSH server.

        The result's input and stdout are the two directions of the connection.
        """
        return self._open(node_id, {"connect": port})

    def copy_in(
        self,
        node_id: str,
        source: str | os.PathLike[str],
        target: str = ".",
        *,
        exclude: Sequence[str] = (),
        gitignore: bool = False,
    ) -> None:
        """Copy a file or a directory to the node, as `cp -r` would.

        It leaves out what matches a pattern in `exclude`, and with `gitignore` what git ignores.
        """
        from nodeyard.client import file_copy, file_selection  # tar is slow to import

        selection = file_selection.Selection(exclude, gitignore=gitignore)
        file_copy.copy_in(self._copier(node_id), os.fspath(source), target, selection)

    def copy_out(self, node_id: str, source: str, target: str | os.PathLike[str] = ".") -> None:
        """Copy a file, a directory or all that match a pattern from the node, as `cp -r` would."""
        from nodeyard.client import file_copy

        file_copy.copy_out(self._copier(node_id), source, os.fspath(target))

    def _copier(self, node_id: str) -> Copier:
        return Copier(partial(self._open, node_id), self._transport.reconnect_timeout)

    def _open(self, node_id: str, request: dict[str, Any]) -> RemoteProcess:
        """Open a plain command or a connection. Neither is a job."""
        return RemoteProcess(CommandStream(self._transport, node_id, request))
