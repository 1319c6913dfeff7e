"""A small event loop for the proxy and the helper. Importing asyncio would cost each of them more than all else."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`.
import os
import select
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Generator

    Undo = Callable[[], object]

_epoll = select.epoll()
_watchers: dict[int, dict[int, Task]] = {}  # By descriptor, then by EPOLLIN or EPOLLOUT.
_deadlines: dict[Timeout, float] = {}
_ready: list[Task] = []
_running: list[Task] = []


class ExpiredError(Exception):
    """A Timeout's time is up."""


class Task:
    """Runs a coroutine, starting at once. An exception that escapes it ends the process."""

    def __init__(self, coroutine: Coroutine[Suspend, None, object]) -> None:
        self._coroutine = coroutine
        self._undo: Undo | None = None
        self._error: Exception | None = None
        self.done = False
        self.step()

    def wake(self) -> None:
        if self._undo:
            self._undo()
            self._undo = None
            _ready.append(self)

    def interrupt(self, error: Exception) -> None:
        """Raises the error where the task is waiting."""
        self._error = self._error or error
        self.wake()

    def cancel(self) -> None:
        """Ends another task now, running its `finally` blocks."""
        self.wake()
        self.done = True
        self._coroutine.close()

    def step(self) -> None:
        if self.done:
            return
        error, self._error = self._error, None
        _running.append(self)
        try:
            suspension = self._coroutine.throw(error) if error else self._coroutine.send(None)
        except StopIteration:
            self.done = True
        else:
            self._undo = suspension.subscribe(self)
        finally:
            _running.pop()


class Suspend:
    """Waits until woken. `subscribe` arranges for that, and returns how to call it off."""

    def __init__(self, subscribe: Callable[[Task], Undo]) -> None:
        self.subscribe = subscribe

    def __await__(self) -> Generator[Suspend, None, None]:
        yield self


class Condition:
    def __init__(self) -> None:
        self._waiting: dict[Task, None] = {}

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            await Suspend(self._subscribe)

    def notify(self) -> None:
        for task in list(self._waiting):
            task.wake()

    def _subscribe(self, task: Task) -> Undo:
        self._waiting[task] = None
        return lambda: self._waiting.pop(task)


class Timeout:
    """Interrupts the block with `error` after so many seconds. Without an error, the block just ends."""

    def __init__(self, seconds: float | None, error: Exception | None = None) -> None:
        self._seconds = seconds
        self._error = error or ExpiredError()
        self._task = current_task()

    def __enter__(self) -> None:
        if self._seconds is not None:
            _deadlines[self] = monotonic() + self._seconds

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        _deadlines.pop(self, None)
        return error is self._error and isinstance(error, ExpiredError)

    def expire(self) -> None:
        del _deadlines[self]
        self._task.interrupt(self._error)


def current_task() -> Task:
    return _running[-1]


def readable(fd: int) -> Suspend:
    return Suspend(lambda task: _watch(fd, select.EPOLLIN, task))


def writable(fd: int) -> Suspend:
    return Suspend(lambda task: _watch(fd, select.EPOLLOUT, task))


async def sleep(seconds: float | None) -> None:
    """Zero gives every other task a turn. None is for ever."""
    with Timeout(seconds):
        await Suspend(lambda task: lambda: None)


def signal_pipe(*numbers: int) -> int:
    """A descriptor that gives a byte with its number when one of the signals arrives. A process can have one."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in numbers:
        _signal.signal(number, lambda *_: None)
    return reader


def run(main: Coroutine[Suspend, None, object]) -> None:
    task = Task(main)
    while not task.done:
        _poll()
        turn = _ready.copy()
        _ready.clear()
        for ready in turn:
            ready.step()


def _poll() -> None:
    # epoll takes no more than about 24 days, and a command's timeout may be any number.
    wait = 0 if _ready else max(0, min(3600, min(_deadlines.values(), default=float("inf")) - monotonic()))
    for fd, events in _epoll.poll(wait, 256):
        for direction, task in list(_watchers[fd].items()):
            if events & (direction | select.EPOLLHUP | select.EPOLLERR):
                task.wake()
    now = monotonic()
    for timeout in [timeout for timeout, deadline in _deadlines.items() if deadline <= now]:
        timeout.expire()


def _watch(fd: int, direction: int, task: Task) -> Undo:
    watchers = _watchers.setdefault(fd, {})
    watchers[direction] = task
    (_epoll.modify if len(watchers) > 1 else _epoll.register)(fd, sum(watchers))

    def undo() -> None:
        del watchers[direction]
        if watchers:
            _epoll.modify(fd, sum(watchers))
        else:
            del _watchers[fd]
            _epoll.unregister(fd)

    return undo
