"""An operation's input or output: in memory while small, and in a nameless file after that."""

from __future__ import annotations

import os
import sys
from _hashlib import openssl_sha256

from evalrun.sidecar import wire
from evalrun.sidecar.system import write_all

MEMORY_BYTES = 32 * 1024


class Spool:
    """Of more than `limit` bytes it keeps the last, in a ring."""

    def __init__(self, folder: str, limit: int = sys.maxsize) -> None:
        self._folder = folder
        self._limit = limit
        self._memory = b""
        self._fd: int | None = None
        self._hash = openssl_sha256()
        self._total = 0

    @property
    def size(self) -> int:
        return min(self._total, self._limit)

    def append(self, data: bytes) -> None:
        try:
            if self._fd is None and min(self._total + len(data), self._limit) > MEMORY_BYTES:
                self._fd = self._overflow()
                self._memory = b""
            if self._fd is None:
                self._memory = (self._memory + data)[-self._limit :]
            else:
                self._write(self._fd, data)
        except OSError as error:  # The agent shares the node's disk, so this is no fault of the infrastructure.
            raise wire.CallError.of(error) from error
        self._hash.update(data)
        self._total += len(data)

    def read(self, offset: int, size: int = wire.CHUNK) -> bytes:
        if self._fd is None:
            return self._memory[offset : offset + size]
        size, start = min(size, self.size - offset), (self._total - self.size + offset) % self._limit
        data = os.pread(self._fd, size, start)
        return data + os.pread(self._fd, size - len(data), 0) if len(data) < size else data

    def digest(self) -> wire.Message:
        """Of all that came, kept or not."""
        return {"size": self._total, "sha256": self._hash.hexdigest()}

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd, self._memory, self._total = None, b"", 0

    def _write(self, fd: int, data: bytes) -> None:
        view, position = memoryview(data), self._total
        while view:
            start = position % self._limit
            count = os.pwrite(fd, view[: self._limit - start], start)
            view, position = view[count:], position + count

    def _overflow(self) -> int:
        path = f"{self._folder}/{id(self)}"
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.unlink(path)
            write_all(fd, self._memory)
        except OSError:
            os.close(fd)
            raise
        return fd
