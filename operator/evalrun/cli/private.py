"""HTTP on a Unix socket that only this user can reach. A port on the loopback is open to every user of the machine."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import aiohttp

_LONGEST_PARENT = 70
"""A socket's whole path has at most 103 bytes on macOS."""


@contextlib.contextmanager
def socket_path() -> Iterator[Path]:
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_PARENT else "/tmp"
    with tempfile.TemporaryDirectory(prefix="evalrun-", dir=parent) as folder:  # Its mode is 0700.
        yield Path(folder, "socket")


def session(socket: Path) -> aiohttp.ClientSession:
    return aiohttp.ClientSession("http://localhost", connector=aiohttp.UnixConnector(str(socket)))
