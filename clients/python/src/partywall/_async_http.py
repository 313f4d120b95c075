"""HTTP/1.1 on asyncio's streams, with kept connections for each event loop."""

import asyncio
import re
import ssl
from collections.abc import AsyncGenerator
from http.client import HTTPException
from urllib.parse import SplitResult

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_MOST_IDLE = 32
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) (\d{3})\b")


class AsyncHttp:
    def __init__(self, url: SplitResult, timeout: float) -> None:
        self._url = url
        self._timeout = timeout
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self._port = url.port or (443 if self._tls else 80)
        self._pools: dict[
            asyncio.AbstractEventLoop,
            tuple[list[_Connection], AsyncGenerator[None, None]],
        ] = {}

    async def exchange(
        self, method: str, path: str, headers: dict[str, bytes], data: bytes | None
    ) -> tuple[int, bytes]:
        lines = [f"{method} {path} HTTP/1.1", f"Host: {self._url.netloc}"]
        if data is not None:
            lines.append(f"Content-Length: {len(data)}")
        head = [line.encode() for line in lines]
        head += [name.encode() + b": " + value for name, value in headers.items()]
        idle = await self._idle()
        # Not `wait_for`, which before Python 3.12 can swallow a cancellation.
        sending = asyncio.create_task(
            self._send(b"\r\n".join([*head, b"", data or b""]), idle)
        )
        try:
            await asyncio.wait([sending], timeout=self._timeout)
        finally:
            is_late = sending.cancel()
        if is_late:
            raise TimeoutError("timed out")
        return sending.result()

    async def _idle(self) -> list[_Connection]:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for other in list(self._pools):
                if other.is_closed():
                    self._pools.pop(other, None)
            idle: list[_Connection] = []
            closer = _close_with_loop(idle)
            self._pools[loop] = idle, closer
            await anext(closer)
        return self._pools[loop][0]

    async def _send(self, request: bytes, idle: list[_Connection]) -> tuple[int, bytes]:
        if idle:
            reader, writer = idle.pop()
        else:
            host = self._url.hostname
            reader, writer = await asyncio.open_connection(
                host, self._port, ssl=self._tls
            )
        keep = False
        try:
            writer.write(request)
            status, body, keep = await _read_response(reader)
            return status, body
        except (EOFError, OSError) as error:
            # Whatever ended this one has ended the others too.
            _close(idle)
            raise ConnectionError("the connection was closed") from error
        except (ValueError, asyncio.LimitOverrunError) as error:
            raise HTTPException("the answer is not HTTP") from error
        finally:
            if keep and len(idle) < _MOST_IDLE:
                idle.append((reader, writer))
            else:
                writer.transport.abort()


async def _read_response(reader: asyncio.StreamReader) -> tuple[int, bytes, bool]:
    """The status, the body, and whether the connection can take another request."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")
    start = _STATUS_LINE.match(first)
    if not start:
        raise ValueError("no status line")
    fields = (line.lower().partition(b":") for line in lines)
    headers = {name: value.strip() for name, _, value in fields}
    status = int(start[2])
    keep = start[1] == b"1" and headers.get(b"connection") != b"close"
    if headers.get(b"transfer-encoding") == b"chunked":
        return status, await _read_chunks(reader), keep
    if b"content-length" in headers:
        return status, await reader.readexactly(int(headers[b"content-length"])), keep
    return status, await reader.read(), False


async def _read_chunks(reader: asyncio.StreamReader) -> bytes:
    chunks = []
    while size := int((await reader.readuntil(b"\r\n")).partition(b";")[0], 16):
        chunks.append((await reader.readexactly(size + 2))[:-2])
    while await reader.readuntil(b"\r\n") != b"\r\n":
        pass  # a trailer
    return b"".join(chunks)


async def _close_with_loop(idle: list[_Connection]) -> AsyncGenerator[None, None]:
    """A loop closes its open generators as it ends, so the caller has nothing to close."""
    try:
        yield
    finally:
        _close(idle)


def _close(idle: list[_Connection]) -> None:
    while idle:
        _, writer = idle.pop()
        writer.transport.abort()
