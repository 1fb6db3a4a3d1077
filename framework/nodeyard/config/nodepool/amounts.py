"""Adds units to Nodepool's bare numbers without rounding them. None is passed through."""


def mebibytes(count: float | None) -> str | None:
    if count is None:
        return None
    return f"{count // 1024}GiB" if count and count % 1024 == 0 else f"{count}MiB"


def gibibytes(count: float | None) -> str | None:
    return None if count is None else f"{count}GiB"


def megabytes(count: float | None) -> str | None:
    return None if count is None else f"{count}MB"


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    if seconds < 1 or seconds % 1:
        return f"{seconds}s"
    terms, rest = [], int(seconds)
    for unit, length in (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)):
        count, rest = divmod(rest, length)
        terms.append(f"{count}{unit}" if count else "")
    return "".join(terms)


def rate(gap: float) -> str:
    """Convert the seconds between two calls to a rate, such as `10/s`."""
    unit, length = ("s", 1) if gap <= 1 else ("min", 60) if gap <= 60 else ("h", 3_600)
    return f"{round(length / gap, 3):.15g}/{unit}"
