"""The frames that clients, proxy and helper exchange: two 32-bit lengths, a JSON object, and raw bytes."""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Message = dict[str, Any]
    Frame = tuple[Message, bytes]

CHUNK = 256 * 1024
"""The most data in one frame, so that a large transfer never holds up the others on its connection."""
MAX_REQUEST = 4 * 1024 * 1024
"""The most JSON for one call: twice what Linux usually allows for a command's arguments and variables."""
MAX_FRAME = MAX_REQUEST + 2 * CHUNK
MAX_MESSAGE = 8192
"""The most characters in an error from the helper."""
HEARTBEAT_SECONDS = 2.0
TIMED_OUT = 124
"""The exit code of a command that ran out of time, as from timeout(1)."""
USAGE_FIELDS = ("peak_memory", "cpu_microseconds", "wait_microseconds", "limit_kills", "other_kills")
"""What the helper counts. The kills are for memory: at the container's own limit, and for any other cause."""

_PREFIX = 8


class FrameError(Exception):
    """The peer doesn't speak this protocol."""


class CallError(Exception):
    """Why a call failed, in a form that travels. `kind` is the error's `type` in frames and events."""

    def __init__(self, kind: str, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.errno = errno

    @classmethod
    def of_errno(cls, errno: int, message: str) -> CallError:
        return cls(type(OSError(errno, message)).__name__, message, errno)

    @classmethod
    def of(cls, error: OSError) -> CallError:
        return cls.of_errno(error.errno or 5, error.strerror or str(error))

    def as_json(self) -> Message:
        return {"type": self.kind, "message": str(self), "errno": self.errno}


def encode(message: Message, body: bytes | memoryview = b"") -> bytes:
    text = dumps(message).encode(errors="surrogatepass")
    return b"".join((len(text).to_bytes(4), len(body).to_bytes(4), text, body))


class Decoder:
    """Finds frames in a stream. One that is over the limit is refused as soon as its length is known."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        self._buffer += data
        frames = []
        start = 0
        with memoryview(self._buffer) as view:
            while len(view) - start >= _PREFIX:
                body = start + _PREFIX + int.from_bytes(view[start : start + 4])
                end = body + int.from_bytes(view[start + 4 : start + _PREFIX])
                if end - start > self._limit:
                    raise FrameError(f"a frame of {end - start} bytes is over the limit of {self._limit}")
                if end > len(view):
                    break
                frames.append((_parse(bytes(view[start + _PREFIX : body])), bytes(view[body:end])))
                start = end
        del self._buffer[:start]
        return frames


# The `json` package imports `re`, which takes longer than the rest of the helper's start. This is its C core.
class _Syntax:
    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


def _refuse(value: object) -> None:
    raise TypeError(f"a {type(value).__name__} can't be sent as JSON")


_core: Any = _json
_scan = _core.make_scanner(_Syntax)
_encode = _core.make_encoder(None, _refuse, _core.encode_basestring, None, ":", ",", False, False, True)


def dumps(value: object) -> str:
    return "".join(_encode(value, 0))


def _parse(data: bytes) -> Message:
    try:
        text = data.decode(errors="surrogatepass")
        message, end = _scan(text, 0)
    except Exception as error:  # Without its package, the scanner reports bad syntax in several ways.
        raise FrameError("a frame's header is not JSON") from error
    if end != len(text) or not isinstance(message, dict):
        raise FrameError("a frame's header is not one JSON object")
    return message
