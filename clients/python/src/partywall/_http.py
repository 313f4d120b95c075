"""Blocking HTTP, with one kept connection for each thread."""

import threading
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import SplitResult


class BlockingHttp:
    def __init__(self, url: SplitResult, timeout: float) -> None:
        self._url = url
        self._timeout = timeout
        self._local = threading.local()

    async def exchange(
        self, method: str, path: str, headers: dict[str, bytes], data: bytes | None
    ) -> tuple[int, bytes]:
        if not hasattr(self._local, "connection"):
            kind = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
            self._local.connection = kind(self._url.netloc, timeout=self._timeout)
        connection: HTTPConnection = self._local.connection
        try:
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            return response.status, response.read()
        except BaseException:
            # Closing would not clear a request that is half written.
            del self._local.connection
            connection.close()
            raise
