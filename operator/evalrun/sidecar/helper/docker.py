"""Makes the container's files what a task finds under Docker. Where they can't be written, they stay as they are."""

from __future__ import annotations

import os

from evalrun.sidecar import layout
from evalrun.sidecar.system import Ignore


def prepare(hosts: dict[str, list[str]]) -> None:
    with Ignore(OSError):
        open(f"/{layout.DOCKER_MARKER}", "xb").close()
    if lines := [f"{address}\t{name}\n" for name, addresses in hosts.items() for address in addresses]:
        with Ignore(OSError), open("/etc/hosts", "ab") as file:
            file.write("".join(lines).encode())


def allow_ping() -> None:
    """The kernel won't start a program that is marked as needing NET_RAW, though `ping` does well without it."""
    for path in ("/usr/bin/ping", "/bin/ping"):
        with Ignore(OSError):
            os.getxattr(path, "security.capability")  # Removing what isn't there would copy the file up.
            os.removexattr(path, "security.capability")
