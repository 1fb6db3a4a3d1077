"""Completion, by pressing Tab in a real bash that has the docs' line."""

import os
import pty
import re
import select
import subprocess

import pytest

from tests.support.processes import PATIENCE, ROOT
from tests.support.teams import with_nodeyard_on_path

PAGE = (ROOT / "docs/using/completion.md").read_text()


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("lea", "lease"),
        ("lease cre", "lease create"),
        ("-c x.yaml gitlab prepare --que", "-c x.yaml gitlab prepare --queue-timeout"),
        ("run --hold-o", "run --hold-on-failure"),
        ("serve -c some", "serve -c something.yaml"),
    ],
)
def test_bash_completes_commands_subcommands_options_and_files(tmp_path, typed, completed):
    (line,) = re.findall(r"\| bash \|.*\| `(.*)` \|", PAGE)
    (tmp_path / "bashrc").write_text(f"{line}\nPS1=ready:\n")
    (tmp_path / "something.yaml").touch()
    ours, theirs = pty.openpty()
    with (
        open(ours, "r+b", buffering=0) as terminal,
        subprocess.Popen(
            ["bash", "--rcfile", "bashrc", "-i"],
            cwd=tmp_path,
            env=os.environ | with_nodeyard_on_path() | {"HOME": str(tmp_path), "TERM": "dumb"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            start_new_session=True,
        ) as bash,
    ):
        try:
            shown = b""
            while b"ready:" not in shown:
                assert select.select([terminal], [], [], PATIENCE)[0], shown
                shown += terminal.read(4096)
            # Tab; then Ctrl-A, to save the line rather than run it.
            terminal.write(f"nodeyard {typed}\t\x01echo >line \nexit\n".encode())
            bash.wait(PATIENCE)
        finally:
            bash.kill()
            os.close(theirs)
    assert (tmp_path / "line").read_text() == f"nodeyard {completed}\n"
