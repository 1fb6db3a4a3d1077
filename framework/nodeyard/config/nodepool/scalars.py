"""Reads unquoted values as Nodepool does, which is PyYAML's subset of YAML 1.1."""

import re
from functools import reduce

Scalar = str | bool | int | float | None

_MEANINGS = {True: "yes true on", False: "no false off", None: "null ~"}
_WORDS = {
    spelling: meaning
    for meaning, words in _MEANINGS.items()
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_BASES = (
    (re.compile(r"0b_*[01][01_]*"), 2),
    (re.compile(r"0[0-7_]*"), 8),
    (re.compile(r"[1-9][0-9_]*"), 10),
    (re.compile(r"0x_*[0-9a-fA-F][0-9a-fA-F_]*"), 16),
)
_SEXAGESIMAL = re.compile(r"[1-9][0-9_]*(:[0-5]?[0-9])+")
_FLOAT = re.compile(r"([-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]{1,2})?")
_LONGEST_NUMBER = 24


def resolve(spelling: str) -> Scalar:
    """Return the value. Dates, infinities and very long numbers stay text: no key takes them."""
    if not spelling or spelling in _WORDS:
        return _WORDS.get(spelling)
    if len(spelling) > _LONGEST_NUMBER:
        return spelling
    if _FLOAT.fullmatch(spelling):
        return float(spelling.replace("_", ""))
    sign = -1 if spelling[0] == "-" else 1
    unsigned = spelling[1:] if spelling[0] in "+-" else spelling
    digits = unsigned.replace("_", "")
    if _SEXAGESIMAL.fullmatch(unsigned):
        return sign * reduce(lambda total, part: total * 60 + int(part), digits.split(":"), 0)
    for pattern, base in _BASES:
        if pattern.fullmatch(unsigned):
            return sign * int(digits, base)
    return spelling
