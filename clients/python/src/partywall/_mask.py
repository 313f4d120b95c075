"""Takes credentials out of an exception's text, before it is logged or reported."""

import json
import os
import re
from urllib.parse import quote, quote_plus, unquote

_MASK = "***"
# A shorter value, or a switch, would be found in text that does not quote it.
_SHORTEST_SECRET = 4
_SWITCHES = ("true", "false", "none")
_SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|(TOKEN|KEY|PASS|AUTH|DSN|_PWD|_PW)S?(_|$)",
    re.IGNORECASE,
)
_PLACE_NAME = re.compile(r"_(FILE|PATH|DIR|SOCK)$", re.IGNORECASE)
# Up to the last `@`, since a password may hold one, or a `/`.
_USER_INFO = re.compile(r"://(?:[^\s/?#@:]{0,256}:(\S{0,4096})|[^\s/?#]{1,4096})@")
_PARAMETER = re.compile(
    r"((?:[?&;][\w.-]{0,64}"
    r"(?:key|token|secret|pass|pwd|auth|authorization|credential|sig|signature)"
    r"""|passw(?:or)?d)=)(?:'[^']*'|"[^"]*"|[^\s&'"]+)""",
    re.IGNORECASE,
)


def mask(text: str) -> str:
    # The longest first, since one may hold another.
    for secret in sorted(_secrets(), key=len, reverse=True):
        text = text.replace(secret, _MASK)
    return _PARAMETER.sub(rf"\1{_MASK}", _USER_INFO.sub(f"://{_MASK}@", text))


def _secrets() -> set[str]:
    """The environment's secrets, in each form that a message may quote them in."""
    values = []
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and not _PLACE_NAME.search(name):
            values.append(value.strip())
        if (url := _USER_INFO.search(value)) and url[1]:
            values += [url[1], unquote(url[1])]
    forms = set()
    for value in values:
        if len(value) < _SHORTEST_SECRET or value.lower() in _SWITCHES:
            continue
        raw = os.fsencode(value)
        forms |= {value, repr(value)[1:-1], repr(raw)[2:-1]}
        forms |= {json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}
        forms |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return forms
