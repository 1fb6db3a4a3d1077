"""The exceptions by which a conformance case fails or is skipped."""


class Breach(AssertionError):
    """The driver broke the contract. The message says what happened, and how to fix it."""


class Skipped(Exception):
    """The case cannot be tried with this driver or provider. The message says why."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Breach(message)
