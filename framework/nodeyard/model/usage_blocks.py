"""The blocks of the usage history.

A block's id is `DAY/TENANT/KIND-NUMBER`. Its data is a JSON array, of uses for the kind `details`
and of subtotals for the kind `totals`, compressed with zlib and then encoded as Base64.
"""

import base64
import zlib
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from nodeyard.model.codec import key_for
from nodeyard.model.usage_records import UsageBlock, Use
from nodeyard.model.usage_totals import Subtotal

NO_TENANT = "-"

_DETAILS, _TOTALS = TypeAdapter(list[Use]), TypeAdapter(list[Subtotal])


class BlockId(NamedTuple):
    day: int
    tenant: str
    kind: Literal["details", "totals"]
    number: int

    def __str__(self) -> str:
        return f"{self.day}/{self.tenant}/{self.kind}-{self.number}"

    @property
    def key(self) -> str:
        return key_for(UsageBlock, str(self))


def pack_details(block: BlockId, uses: list[Use]) -> UsageBlock:
    return _pack(block, _DETAILS.dump_json(uses, exclude_none=True))


def pack_totals(block: BlockId, subtotals: list[Subtotal]) -> UsageBlock:
    return _pack(block, _TOTALS.dump_json(subtotals, exclude_none=True))


def unpack_details(block: UsageBlock) -> list[Use]:
    """Raises ValueError if the block is damaged, as does `unpack_totals`."""
    return _DETAILS.validate_json(_unpack(block))


def unpack_totals(block: UsageBlock) -> list[Subtotal]:
    return _TOTALS.validate_json(_unpack(block))


def _pack(block: BlockId, content: bytes) -> UsageBlock:
    return UsageBlock(id=str(block), data=base64.b64encode(zlib.compress(content)).decode())


def _unpack(block: UsageBlock) -> bytes:
    try:
        return zlib.decompress(base64.b64decode(block.data))
    except zlib.error as error:
        raise ValueError(str(error)) from None
