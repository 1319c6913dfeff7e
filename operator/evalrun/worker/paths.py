"""What a local path holds, and which part of its name is the same on every load."""

import hashlib
import os
import re
import tempfile
from functools import cache
from pathlib import Path

TEMPORARY = tempfile.gettempdir() + os.sep
# `tempfile` puts eight random characters between a prefix and a suffix.
_RANDOM = re.compile(r"[a-z0-9_]{8}(?=(\.\w+)?$)|(?<=^tmp)[a-z0-9_]{8}")
_NESTED = re.compile(r"(?<=/tmp)[a-z0-9_]{8}")
_IN_TEMPORARY = re.compile(rf"({re.escape(TEMPORARY)}[\w.-]*\w)([\w./-]*)")


def local(reference: str) -> str | None:
    """The file or folder that Inspect would read. Anything else is a URL, or is itself the content."""
    path = os.path.expanduser(reference.removeprefix("file://"))
    return path if os.path.exists(path) else None


def lasting(text: str) -> str:
    """The text without the random parts of any path in it that `tempfile` made."""

    def strip(found: re.Match[str]) -> str:
        top, rest = found.groups()
        if not os.path.exists(top) or os.stat(top).st_mode & 0o077:  # What it makes is private.
            return found[0]
        return TEMPORARY + _RANDOM.sub("*", top.removeprefix(TEMPORARY)) + _NESTED.sub("*", rest)

    return _IN_TEMPORARY.sub(strip, text)


def has_random(text: str) -> bool:
    return TEMPORARY in text and lasting(text) != text


@cache
def content(path: str) -> tuple[str, tuple[str, ...]]:
    """The hash of a file or folder, and the paths in it that the hash says nothing about."""
    if not os.path.exists(path):
        return "", ()
    if (real := os.path.realpath(path)) != path:
        return content(real)
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest(), ()
    if not os.path.isdir(path):
        return "", (path,)
    files, unread = [], []
    for parent, folders, names in os.walk(path):
        # These two hold the times at which they were written.
        unread += [parent] * (".git" in folders)
        folders[:] = sorted(set(folders) - {".git", "__pycache__"})
        for each in (Path(parent, name) for name in sorted(names)):
            digest, skipped = content(str(each))
            files.append((str(each.relative_to(path)), digest))
            unread += skipped
    return "folder " + hashlib.sha256(ascii(files).encode()).hexdigest(), tuple(unread)
