"""A snapshot ends with the SHA-256 of what comes before. One pass checks that and hashes the whole file."""

import hashlib

_TRAILER = 32


class Checksum:
    def __init__(self) -> None:
        self.size = 0
        self._body = hashlib.sha256()
        self._tail = b""

    def update(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if len(chunk) < _TRAILER:
            chunk, self._tail = self._tail + chunk, b""
        self._body.update(self._tail)
        self._body.update(memoryview(chunk)[:-_TRAILER])
        self._tail = chunk[-_TRAILER:]

    @property
    def intact(self) -> bool:
        return self.size > _TRAILER and self._tail == self._body.digest()

    @property
    def of_file(self) -> str:
        whole = self._body.copy()
        whole.update(self._tail)
        return whole.hexdigest()
