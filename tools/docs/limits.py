"""The numbers in the page of limits.

A comment after a number names its constant, as in `64 KiB<!-- HEAD_BYTES -->`. The writer chooses
the unit, and the number is rewritten in that unit.
"""

import re

from nodeyard.util import limits
from tools.docs.markdown import Mismatch, require_same

_UNITS = {
    "": 1,
    " KiB": 2**10,
    " MiB": 2**20,
    " GiB": 2**30,
    " TiB": 2**40,
    " minutes": 60,
    " days": 86_400,
}
_COMMENT = r"<!-- ([A-Z_]+) -->"
_NUMBER = re.compile(rf"\d[\d,]*({'|'.join(_UNITS)}){_COMMENT}")


def update(page: str) -> str:
    constants = {name: value for name, value in vars(limits).items() if name.isupper()}
    require_same("the page", [name for _, name in _NUMBER.findall(page)], constants)
    if misplaced := re.search(_COMMENT, _NUMBER.sub("", page)):
        raise Mismatch(f"{misplaced[0]} does not follow a number")

    def rewrite(number: re.Match[str]) -> str:
        unit, name = number.groups()
        count, rest = divmod(constants[name], _UNITS[unit])
        if rest:
            raise Mismatch(f"{name} is not a whole number of{unit or ' units'}")
        return f"{int(count):,}{unit}<!-- {name} -->"

    return _NUMBER.sub(rewrite, page)
