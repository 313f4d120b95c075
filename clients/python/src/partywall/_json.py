"""JSON as the agent takes and gives it."""

import json
from decimal import Decimal
from typing import Any

Json = dict[str, Any]


def encode(value: Any) -> bytes:
    return json.dumps(
        value, allow_nan=False, ensure_ascii=False, separators=(",", ":")
    ).encode()


def decode(text: bytes) -> Any:
    return json.loads(text, parse_int=_whole_number)


def _whole_number(digits: str) -> int | Decimal:
    """Python refuses thousands of digits, and one task's input must not fail a claim."""
    try:
        return int(digits)
    except ValueError:
        return Decimal(digits)
