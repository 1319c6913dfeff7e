"""Hashes any Python value so that equal values hash alike in every process, which neither `repr` nor pickle does."""

import copyreg
import hashlib
import os
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from inspect_ai.model import ChatMessageBase

from evalrun.worker import paths

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@dataclass
class Fingerprint:
    digest: str = ""
    unseen: list[object] = field(default_factory=list)
    """Stands for what the digest leaves out, and compares only within this process."""
    opaque: bool = False
    """It holds something that can't be read, such as a lock or a generator."""
    cyclic: bool = False


class Fingerprints:
    def __init__(self) -> None:
        self._known: dict[int, tuple[object, Fingerprint]] = {}  # Holding an object keeps its id from being used again.
        self._depth = 0

    def of(self, value: object) -> Fingerprint:
        found = Fingerprint()
        try:
            found.digest = _hash(self._read(value, found))
        except RecursionError:
            return Fingerprint(unseen=[object()], opaque=True)
        return found

    def _read(self, value: Any, found: Fingerprint) -> object:
        kind = type(value)
        if isinstance(value, PurePath) or (kind is str and paths.has_random(value)):
            name = paths.lasting(path := str(value))
            # A folder with a lasting name may be as large as the disk, or be one that samples write to.
            digest, unread = paths.content(path) if name != path or os.path.isfile(path) else ("", ())
            found.unseen += unread if digest else [path]
            return "path", name, digest
        if value is None or kind in (str, int, float, bool, complex):
            return value
        if kind in (bytes, bytearray):
            return "bytes", hashlib.sha256(value).hexdigest()
        if kind in (list, tuple):
            return kind.__name__, [self._read(item, found) for item in value]
        if kind is dict:
            # The order may come from a set or a folder, and so change with each load. It may also be what differs.
            items = [(self._read(key, found), self._read(item, found)) for key, item in value.items()]
            found.unseen.append([key for key, _ in items])
            return "dict", _hash(sorted(map(ascii, items)))
        if isinstance(value, set | frozenset):
            return "set", _hash(sorted(ascii(self._read(item, found)) for item in value))
        if isinstance(value, ModuleType):
            return "module", _module(value.__name__)
        if isinstance(value, type):
            if "<locals>" in value.__qualname__:  # Each call of its function makes another class of this name.
                found.unseen.append(id(value))
            return "class", _module(value.__module__), value.__qualname__
        inner = self._object(value)
        found.cyclic |= inner.cyclic
        if inner.cyclic and self._depth:  # What it showed would depend on the sample by which the cycle was entered.
            inner = _opaque(value)
        found.opaque |= inner.opaque
        found.unseen += inner.unseen
        return "object", inner.digest

    def _object(self, value: object) -> Fingerprint:
        """Each is read once, since many samples may share a large one."""
        if id(value) in self._known:
            return self._known[id(value)][1]
        self._known[id(value)] = value, Fingerprint(cyclic=True)
        found, state = Fingerprint(), _state(value)
        self._depth += 1
        try:
            found.digest = _hash(self._read(state, found))
        except RecursionError:
            del self._known[id(value)]
            raise
        finally:
            self._depth -= 1
        # The rest of a library's client or connection is as likely to hold a port, a time or a thread's id.
        if state is None or ((found.opaque or found.cyclic) and _is_from_library(value)):
            found = _opaque(value, cyclic=found.cyclic)
        found.unseen = [_hash(found.unseen)] * bool(found.unseen)
        self._known[id(value)] = value, found
        return found


def _state(value: Any) -> object:
    """What a copy would be made from, or None if there is no telling."""
    try:
        match value:
            case FunctionType():
                given = value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value)
                return _module(value.__module__), value.__qualname__, value.__code__, given
            case CodeType():
                return value.co_code, value.co_consts, value.co_names
            case CellType():
                return [value.cell_contents]
            case ChatMessageBase():
                return type(value), {**dict(value), "id": None}
            case _ if type(value) is object:
                return None
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return getattr(value, "__module__", None), reduced
        make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        return type(value), getattr(make, "__name__", None), arguments, state, list(items or ()), dict(pairs or ())
    except Exception:
        return None


def _opaque(value: object, *, cyclic: bool = False) -> Fingerprint:
    return Fingerprint(type(value).__qualname__, [id(value)], opaque=True, cyclic=cyclic)


def _is_from_library(value: object) -> bool:
    if isinstance(value, CellType):
        return False
    module = (value if isinstance(value, FunctionType) else type(value)).__module__
    file = getattr(sys.modules.get(module), "__file__", None) or _STANDARD_LIBRARY
    return file.startswith(_STANDARD_LIBRARY) or "site-packages" in file


def _module(name: str | None) -> str | None:
    """A task file's module is named after its path."""
    return None if name and name.startswith("evalrun_task_") else name


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
