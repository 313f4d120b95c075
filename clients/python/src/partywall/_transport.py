"""Calls to the agent: what its answers mean, and how a paused call is repeated."""

import math
import random
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from http.client import HTTPException
from urllib.parse import urlsplit

from partywall._errors import (
    AgentError,
    AlreadyEnded,
    AwaitingApproval,
    Paused,
    Rejected,
)
from partywall._json import Json, decode, encode
from partywall._runtime import Runtime

# The longest that one request is held open, and how much longer its answer may take.
_POLL_SECONDS = 30
_ANSWER_SECONDS = 45
_LONGEST_PAUSE = 2.0
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_PROBLEMS: dict[str, type[AgentError]] = {
    "urn:partywall:problem:rejected": Rejected,
    "urn:partywall:problem:step-ended": AlreadyEnded,
}


class Transport:
    def __init__(
        self, url: str, token: str | None, wait: float, runtime: Runtime
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("the agent's address must start with http:// or https://")
        self.url, self.token, self.wait, self.runtime = url, token, wait, runtime
        self._prefix = parts.path.rstrip("/")
        self._http = runtime.Http(parts, _POLL_SECONDS + _ANSWER_SECONDS)

    async def call(
        self,
        path: str,
        body: Json | None = None,
        key: str | None = None,
        wait: float | None = None,
        *,
        polls: bool = False,
        headers: Mapping[str, str | None] | None = None,
        on_pause: Callable[[Paused], Awaitable[None]] | None = None,
    ) -> Json:
        """Repeats a paused call for `wait` seconds. One that `polls` waits at the agent."""
        if key is None and body and body.get("lease"):
            # A key made up here would name a new step in each attempt at the task.
            body = {**body, "call_id": str(uuid.uuid4())}
        elif key is None and body is not None:
            key = str(uuid.uuid4())
        headers = {"Idempotency-Key": key, **(headers or {})}
        until, pause = time.monotonic() + (self.wait if wait is None else wait), 0.05
        while True:
            if body and polls:
                left = max(until - time.monotonic(), 0)
                body = {**body, "wait_seconds": math.ceil(min(left, _POLL_SECONDS))}
            try:
                return await self.send(path, body, headers)
            except Paused as paused:
                if on_pause:
                    await on_pause(paused)
                left = until - time.monotonic()
                if left <= 0:
                    raise
            await self.runtime.sleep(min(pause * random.uniform(0.5, 1), left))
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def send(
        self,
        path: str,
        body: Json | None = None,
        headers: Mapping[str, str | None] | None = None,
    ) -> Json:
        """A POST, or with no body a GET. Every call that comes here is safe to repeat."""
        method, data = ("GET", None) if body is None else ("POST", encode(body))
        request = (method, self._prefix + path, self._headers(headers or {}), data)
        try:
            try:
                status, text = await self._http.exchange(*request)
            except ConnectionError:
                # A kept connection does not outlive a restart of the agent.
                status, text = await self._http.exchange(*request)
        except (OSError, HTTPException) as error:
            raise Paused(f"the agent is out of reach: {error}") from error
        return _understand(status, text)

    def _headers(self, own: Mapping[str, str | None]) -> dict[str, bytes]:
        bearer = f"Bearer {self.token.strip()}" if self.token else None
        named = {"Content-Type": "application/json", "Authorization": bearer, **own}
        for name, value in named.items():
            if value and _CONTROL_CHARACTER.search(value):
                # Without the value, which may be the token.
                raise ValueError(f"the header {name} must not hold a control character")
        return {name: it.encode() for name, it in named.items() if it is not None}


def _understand(status: int, text: bytes) -> Json:
    try:
        answer: Json = dict(decode(text))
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
