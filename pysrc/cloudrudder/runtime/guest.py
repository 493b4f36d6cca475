"""What starting Julia must leave as it was: Python's signal handlers and its standard streams."""

import ctypes
import faulthandler
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Julia's threads need its SIGSEGV and SIGUSR2 handlers. These it can do without.
_KEPT_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGPIPE")
_SIGACTION_BYTES = 512  # more than `struct sigaction` takes on any platform


@contextmanager
def as_a_guest() -> Iterator[None]:
    """A Ctrl-C inside this block goes to Julia and is lost, so keep it short."""
    if sys.platform == "win32":
        yield
    else:
        with _python_keeps_signals(), _blocking_streams():
            yield


@contextmanager
def _blocking_streams() -> Iterator[None]:
    """Julia makes piped standard streams non-blocking, which cuts Python's reads and writes."""
    blocking = []
    for descriptor in range(3):
        with suppress(OSError):
            if os.get_blocking(descriptor):
                blocking.append(descriptor)
    try:
        yield
    finally:
        for descriptor in blocking:
            os.set_blocking(descriptor, True)


@contextmanager
def _python_keeps_signals() -> Iterator[None]:
    """Restore the handlers and this thread's mask afterwards.

    Otherwise Ctrl-C is lost and child processes inherit blocked signals. This goes through the C
    library because `signal.signal` works only on the main thread.
    """
    faulthandler.disable()
    sigaction = ctypes.CDLL(None).sigaction
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    actions = {
        getattr(signal, name): ctypes.create_string_buffer(_SIGACTION_BYTES)
        for name in _KEPT_SIGNALS
    }
    for number, action in actions.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in actions.items():
            sigaction(number, action, None)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
