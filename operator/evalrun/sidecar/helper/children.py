"""The duties of PID 1: reaping children, taking signals, and ending every process."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`.
import os

from evalrun.sidecar import loop
from evalrun.sidecar.system import Ignore, proc_file, process_table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

STOP_SIGNALS = (_signal.SIGTERM, _signal.SIGINT, _signal.SIGQUIT)
_FORWARDED = {*STOP_SIGNALS, _signal.SIGHUP, _signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM, _signal.SIGWINCH}
_MAX_ROUNDS = 20
_on_exit: dict[int, Callable[[int], None]] = {}


def watch(pid: int, on_exit: Callable[[int], None]) -> None:
    """`on_exit` gets the exit code, or minus the signal's number."""
    _on_exit[pid] = on_exit


async def reap(on_signal: Callable[[int], None], before_reaping: Callable[[int], None]) -> None:
    # An ignored signal would stay ignored in commands. The two left out are put back as each command starts.
    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP, _signal.SIGPIPE, _signal.SIGXFSZ}:
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    wakeups = loop.signal_pipe(_signal.SIGCHLD, *_FORWARDED)
    while True:
        await loop.readable(wakeups)
        for number in _FORWARDED.intersection(os.read(wakeups, 4096)):
            on_signal(number)
        _collect(before_reaping)


def _collect(before_reaping: Callable[[int], None]) -> None:
    with Ignore(ChildProcessError):
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            before_reaping(child.si_pid)
            _, status = os.waitpid(child.si_pid, 0)
            if on_exit := _on_exit.pop(child.si_pid, None):
                on_exit(os.waitstatus_to_exitcode(status))


def expects(pid: int, number: int) -> bool:
    """Whether the process handles the signal or waits for it. The kernel gives a PID 1 no other."""
    lines = proc_file(pid, "status").splitlines()
    masks = (int(line.split()[1], 16) for line in lines if line.startswith((b"SigCgt:", b"SigBlk:")))
    return any(mask >> (number - 1) & 1 for mask in masks) or b"sigtimedwait" in proc_file(pid, "wchan")


def kill_all() -> None:
    if (helper := os.getpid()) == 1:
        send(-1, _signal.SIGKILL)
        return
    # All are stopped first, so that none can fork after the last search.
    stopped: set[int] = set()
    for _ in range(_MAX_ROUNDS):
        offspring: dict[int, list[int]] = {}
        for pid, (parent, _session) in process_table().items():
            offspring.setdefault(parent, []).append(pid)
        found = offspring.pop(helper, [])
        for pid in found:
            found += offspring.pop(pid, [])
        if not (fresh := set(found) - stopped):
            break
        for pid in fresh:
            send(pid, _signal.SIGSTOP)
        stopped |= fresh
    for pid in stopped:
        send(pid, _signal.SIGKILL)


def send(pid: int, number: int) -> None:
    with Ignore(ProcessLookupError, PermissionError):
        os.kill(pid, number)
