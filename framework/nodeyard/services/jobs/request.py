"""The first message on a command's WebSocket. docs/reference/api.md describes it."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from nodeyard.engine.state.errors import Refused
from nodeyard.sdk import Command, Stream, WindowSize
from nodeyard.wire.base import Key, Name, Period

M = TypeVar("M", bound=BaseModel)

_Characters = Annotated[int, Field(ge=1, le=10_000)]


class Received(BaseModel):
    stdout: int = Field(0, ge=0)
    stderr: int = Field(0, ge=0)

    def by_stream(self) -> dict[Stream, int]:
        return {Stream.STDOUT: self.stdout, Stream.STDERR: self.stderr}


class Size(BaseModel):
    rows: _Characters
    columns: _Characters

    def window(self) -> WindowSize:
        return WindowSize(rows=self.rows, columns=self.columns)


class Options(BaseModel):
    """All but `command` and `env`."""

    key: Key | None = None
    job: Name | None = None
    received: Received = Received()
    timeout: Period | None = None
    merge: bool = False
    terminal: Size | None = None
    connect: Annotated[int, Field(ge=1, le=65535)] | Literal["ssh"] | None = None


def parse(kind: type[M], message: Any) -> M:
    if not isinstance(message, dict):
        raise Refused("invalid-request", "the first message must be a JSON object")
    try:
        return kind.model_validate({k: v for k, v in message.items() if v is not None})
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        raise Refused("invalid-request", f"{first['loc'][0]}: {cause}") from None


def parse_command(argv: Any, env: Any) -> Command:
    # pydantic is not used here, since it refuses arguments that are not valid Unicode.
    def is_text(value: object) -> bool:
        return isinstance(value, str) and "\0" not in value

    if not isinstance(argv, list) or not argv or not all(map(is_text, argv)) or not argv[0]:
        raise Refused("invalid-request", "command must be a program and its arguments, as text")
    env = env or {}
    if not isinstance(env, dict) or not all(
        is_text(name) and name and "=" not in name and is_text(value) for name, value in env.items()
    ):
        raise Refused("invalid-request", "env must map names without '=' to text")
    try:
        for text in (*argv, *env, *env.values()):
            text.encode(errors="surrogateescape")
    except UnicodeError:
        raise Refused("invalid-request", "the command is not valid Unicode") from None
    return Command(argv=tuple(argv), env=env)
