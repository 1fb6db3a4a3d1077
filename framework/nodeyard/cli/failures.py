"""Turning errors into one clear message and the right exit status."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import typer

from nodeyard.cli.output import remark
from nodeyard.client import APIError, BadConfig, NodeyardError
from nodeyard.config.errors import ConfigError
from nodeyard.store.base import StoreError

REFUSED, BAD_INPUT, OWN_FAILURE = 1, 2, 125

_TOKEN_HINT = "; the token comes from --token, then NODEYARD_TOKEN, then the state-dir of -c FILE"
_BAD_INPUT_CODES = ("invalid-request", "malformed-json", "too-large")


class BadInput(Exception):
    """The command line names something that cannot be used."""


class Failure(Exception):
    """The command could not do its job."""


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def _interrupt(number: int, _: FrameType | None) -> None:
    raise Interrupted(number)


def interrupt_on_signals() -> None:
    """Make SIGINT, SIGTERM and SIGHUP raise Interrupted, so that the command can clean up."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)


@contextmanager
def reported(failure_status: int = REFUSED) -> Iterator[None]:
    """Print any expected error from the block on stderr, and exit with the matching status."""
    try:
        yield
        sys.stdout.flush()
    except (ConfigError, BadConfig, BadInput) as error:
        remark(str(error))
        raise typer.Exit(BAD_INPUT) from None
    except (NodeyardError, StoreError, Failure) as error:
        code = error.code if isinstance(error, APIError) else None
        hint = _TOKEN_HINT * (code == "unauthorized")
        remark(f"{error}{hint}")
        raise typer.Exit(BAD_INPUT if code in _BAD_INPUT_CODES else failure_status) from None
    except BrokenPipeError:
        # Discard stdout, or Python reports the broken pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(128 + signal.SIGPIPE) from None
    except OSError as error:
        remark(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        raise typer.Exit(failure_status) from None
    except Interrupted as interruption:
        raise typer.Exit(128 + interruption.number) from None
