"""The base class of forges. It is provisional, and may change in any release.

A forge is blocking code that reports facts and raises the SDK's errors. It retries nothing, and
decides nothing. One thread calls `read` and `acknowledge`, while others call the other methods.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from nodeyard.forges.facts import Reading, Sighting
from nodeyard.sdk import ConfigPath, DriverError, Duration, Options, Secret
from nodeyard.util import limits

GROUP = "nodeyard.forges"
TOKEN_CURE = "save a current token in a file, write `token: {file: NAME}`, and reload"


def _check_url(url: str) -> str:
    # No part of the text is quoted, since people put tokens in URLs.
    is_plain = re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~-]+)*/?", url, re.ASCII)
    if not is_plain or len(url) > limits.URL_LENGTH or urlsplit(url).port == 0:
        raise ValueError("expected an http:// or https:// URL, with no login and no query")
    return url.rstrip("/").removesuffix(".git")


_Url = Annotated[str, AfterValidator(_check_url)]
_Word = Annotated[str, Field(min_length=1, max_length=limits.TEXT_LENGTH)]


class AppOptions(Options):
    id: _Word
    """The app's client id, or its app id."""
    installation: Annotated[int, Field(gt=0)]
    """The id of the app's installation."""
    key: Secret
    """The app's private key, as PEM."""


class ForgeOptions(Options):
    url: _Url
    """The page of an organization or a repository, or on GitHub also of an enterprise."""
    token: Secret | None = None
    """An access token that may manage the runners there."""
    app: AppOptions | None = None
    """For GitHub, an app to use in place of a token."""
    group: _Word | None = None
    """For GitHub, the runner group. By default it is the default group."""
    root_url: _Url | None = None
    """For a Gitea that is served under a path, its `ROOT_URL`."""
    poll_interval: Annotated[Duration, Field(ge=0.05)] = 2.0
    """For Gitea, the time between two readings of its queue."""
    ca: ConfigPath | None = None
    """The authority that signed the forge's certificate; by default, the system's."""


class RunnerBusy(DriverError):
    """The runner was not removed, because it has a build."""


class NeedsOperator(DriverError):
    """Trying again will not help by itself. The message names the cure."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Registration:
    id: str
    credential: str = field(repr=False)
    """All that the runner needs in order to connect. It is good for this runner only."""
    secret: str = field(repr=False)
    """The part of the credential that must not appear in the runner's output."""


class Forge(ABC):
    default_command: ClassVar[tuple[str, ...]]
    credential_file: ClassVar[str | None] = None
    credential_variable: ClassVar[str | None] = None
    """The runner finds its credential in a file of its working directory, or in a variable."""
    variables: ClassVar[Mapping[str, str]] = {}
    connected_pattern: ClassVar[str]
    build_pattern: ClassVar[str]
    """What the runner prints when it has connected, and when it has taken a build."""

    def __init__(
        self, pool: str, options: ForgeOptions, installation: str, memo: Mapping[str, str]
    ) -> None:
        self.pool, self.options, self.installation = pool, options, installation
        self.memo = dict(memo)
        """The ids of what the pool has on the forge. They are stored after each `read`."""

    @classmethod
    @abstractmethod
    def check_options(cls, options: ForgeOptions) -> None:
        """Raise ValueError if the options do not suit this forge."""

    @property
    def pause(self) -> float:
        """How many seconds to wait between two readings."""
        return self.options.poll_interval

    @abstractmethod
    def read(self, capacity: int, runners: Collection[str]) -> Reading:
        """Look at a pool that takes `capacity` builds at once. It may wait a minute for news."""

    def acknowledge(self) -> None:  # noqa: B027
        """Tell the forge that the last reading has been stored."""

    @abstractmethod
    def register(self, name: str) -> Registration:
        """Register a runner that takes one build. It is called at most once for each name."""

    @abstractmethod
    def look_up(self, runner_id: str) -> Sighting:
        """Ask about one runner."""

    @abstractmethod
    def remove(self, name: str, runner_id: str | None, credential: str | None) -> None:
        """Remove the runner if it exists, or raise RunnerBusy. It must never end a build.

        `credential` is the content of `credential_file`, if the runner is running.
        """

    def close(self) -> None:  # noqa: B027
        """Stop listening, so that another server can. `read` may be running."""

    def delete(self) -> None:  # noqa: B027
        """Delete all that `memo` names. The pool has no runner left."""


def token_of(options: ForgeOptions) -> str:
    token = options.token.get_secret_value().strip() if options.token else ""
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError("the token must be one line of plain ASCII, with no spaces")
    return token
