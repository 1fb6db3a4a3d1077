"""Recognizes the unquoted values that YAML 1.1 and YAML 1.2 read differently."""

import re

BOOLEANS = {
    spelling: meaning
    for meaning, words in ((True, ("y", "yes", "on")), (False, ("n", "no", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
"""The words that are booleans in YAML 1.1 and text in YAML 1.2."""

_OCTAL = re.compile(r"[-+]?0[0-7_]{1,30}")
_PREFIXED = re.compile(r"[-+]?0(b[01]{1,64}|o[0-7]{1,30}|x[0-9a-fA-F]{1,30})")
_DECIMAL = re.compile(r"[-+]?[0-9]{1,30}(\.[0-9]{0,30})?")


class Unquoted(str):
    """An unquoted YAML value that looks like a number. It stays text until its field is known."""


def octal(spelling: str) -> int | None:
    """Return YAML 1.1's octal reading of a leading zero, if it differs from the decimal one."""
    if not _OCTAL.fullmatch(spelling):
        return None
    digits = spelling.replace("_", "")
    return int(digits, 8) if int(digits, 8) != int(digits) else None


def leading_zero(spelling: str) -> str:
    """Return the error message for a number whose leading zero makes it ambiguous."""
    eight, ten = octal(spelling), int(spelling.replace("_", ""))
    return f"{spelling} is {eight} in YAML 1.1 and {ten} in YAML 1.2; write {eight} or {ten}"


def number(spelling: str) -> int | float | None:
    """Read `0x1F`, `0o17`, `0b11` and `1_000`, which are unambiguous in a numeric field."""
    if not re.match(r"[-+]?[0-9]", spelling):
        return None
    digits = spelling.replace("_", "")
    if _PREFIXED.fullmatch(digits):
        return int(digits, 0)
    if digits != spelling and _DECIMAL.fullmatch(digits):
        return float(digits) if "." in digits else int(digits)
    return None


def depends_on_version(spelling: str) -> bool:
    """Return whether YAML versions disagree. As in kubectl, `1:30`, dates and `=` are text."""
    return spelling in BOOLEANS or octal(spelling) is not None or number(spelling) is not None
