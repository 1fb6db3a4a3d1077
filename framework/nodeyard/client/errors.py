"""What the client raises."""


class NodeyardError(Exception):
    """The base of all of the client's errors."""


class BadConfig(NodeyardError):
    """The config file that was given to locate the server cannot be read."""


class Unreachable(NodeyardError):
    """No server answered. A request that was sent may or may not have taken effect."""


class APIError(NodeyardError):
    """The server refused. `code` is stable, and docs/reference/api.md lists its values."""

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        super().__init__(code, detail, status)
        self.code = code
        self.detail = detail
        self.status = status
        """The HTTP status, if the refusal had one."""

    def __str__(self) -> str:
        return self.detail


class LeaseFailed(NodeyardError):
    """A lease ended before it became active."""


class LeaseLost(NodeyardError):
    """A lease ended, or lost a node, while this program was using it."""


class CommandFailed(NodeyardError):
    """A command that had to succeed, such as one that copies files, did not."""


class Misdirected(Unreachable):
    """Retrying will not help: a certificate, a scheme or a proxy is wrong. Not a public name."""


class Throttled(Unreachable):
    """The server has had too many requests from the tenant, and did nothing. Not a public name."""

    def __init__(self, refusal: APIError) -> None:
        super().__init__(refusal)
        self.refusal = refusal


class ReplyLost(Unreachable):
    """The request was sent, and may have taken effect. Not a public name."""
