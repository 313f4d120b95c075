"""HTTP to the agent: one kept connection for each thread, and retries."""

import json
import math
import random
import threading
import time
from collections.abc import Callable, Mapping
from decimal import Decimal
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from partywall._errors import (
    AgentError,
    AlreadyEnded,
    AwaitingApproval,
    Paused,
    Rejected,
)

Json = dict[str, Any]

# The longest that one request is held open, and how much longer its answer may take.
_POLL_SECONDS = 30
_ANSWER_SECONDS = 45
_LONGEST_PAUSE = 2.0
_PROBLEMS: dict[str, type[AgentError]] = {
    "urn:partywall:problem:rejected": Rejected,
    "urn:partywall:problem:step-ended": AlreadyEnded,
}


def encode(value: Any) -> bytes:
    return json.dumps(
        value, allow_nan=False, ensure_ascii=False, separators=(",", ":")
    ).encode()


def _whole_number(digits: str) -> int | Decimal:
    """Python refuses thousands of digits, and one task's input must not fail a claim."""
    try:
        return int(digits)
    except ValueError:
        return Decimal(digits)


class Transport:
    def __init__(self, url: str, token: str | None) -> None:
        self._url = urlsplit(url)
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError("the agent's address must start with http:// or https://")
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        self._local = threading.local()

    def persist(self, call: Callable[[int], Json], wait: float) -> Json:
        """Repeats a paused call for `wait` seconds, and tells it how long to poll."""
        until, pause = time.monotonic() + wait, 0.05
        while True:
            try:
                left = max(until - time.monotonic(), 0)
                return call(math.ceil(min(left, _POLL_SECONDS)))
            except Paused:
                left = until - time.monotonic()
                if left <= 0:
                    raise
                time.sleep(min(pause * random.uniform(0.5, 1), left))
                pause = min(pause * 2, _LONGEST_PAUSE)

    def send(
        self,
        path: str,
        body: Json | None = None,
        key: str | None = None,
        more: Mapping[str, str | None] | None = None,
    ) -> Json:
        """A POST, or with no body a GET. Every call that comes here is safe to repeat."""
        data = None if body is None else encode(body)
        named = {"Idempotency-Key": key, **(more or {})}
        headers = {name: it.encode() for name, it in named.items() if it is not None}
        try:
            try:
                status, text = self._exchange(path, data, headers)
            except ConnectionError:
                # A kept connection does not outlive a restart of the agent.
                status, text = self._exchange(path, data, headers)
        except (OSError, HTTPException) as error:
            raise Paused(f"the agent is out of reach: {error}") from error
        try:
            answer: Json = dict(json.loads(text, parse_int=_whole_number))
        except (TypeError, ValueError):
            kind = Paused if status >= 500 else AgentError
            raise kind(f"the answer ({status}) is not a partywall agent's") from None
        if status == 202 and answer.get("state") == "awaiting_approval":
            raise AwaitingApproval(answer["reason"], answer)
        if status < 300:
            return answer
        fallback = Paused if status in (429, 503) else AgentError
        refusal = _PROBLEMS.get(answer.get("type", ""), fallback)
        raise refusal(answer.get("detail", f"the agent answered {status}"), answer)

    def _exchange(
        self, path: str, data: bytes | None, own: dict[str, bytes]
    ) -> tuple[int, bytes]:
        if not hasattr(self._local, "connection"):
            kind = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
            timeout = _POLL_SECONDS + _ANSWER_SECONDS
            self._local.connection = kind(self._url.netloc, timeout=timeout)
        connection: HTTPConnection = self._local.connection
        headers: dict[str, Any] = {**self._headers, **own}
        try:
            method = "GET" if data is None else "POST"
            connection.request(method, self._url.path.rstrip("/") + path, data, headers)
            response = connection.getresponse()
            return response.status, response.read()
        except BaseException:
            # Closing would not clear a request that is half written.
            del self._local.connection
            connection.close()
            raise
