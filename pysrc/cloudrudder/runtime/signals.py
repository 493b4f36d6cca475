"""Keeping Python's signal handling while Julia installs its own."""

import ctypes
import faulthandler
import signal
from collections.abc import Iterator
from contextlib import contextmanager

# Julia's threads need its SIGSEGV and SIGUSR2 handlers. These it can do without.
_KEPT = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGPIPE")
_SIGACTION_BYTES = 512  # more than `struct sigaction` takes on any platform


@contextmanager
def python_keeps_signals() -> Iterator[None]:
    """Restore the handlers and this thread's mask afterwards.

    Otherwise Ctrl-C is lost and child processes inherit blocked signals. This goes through the C
    library because `signal.signal` works only on the main thread.
    """
    faulthandler.disable()
    sigaction = ctypes.CDLL(None).sigaction
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    actions = {
        getattr(signal, name): ctypes.create_string_buffer(_SIGACTION_BYTES) for name in _KEPT
    }
    for number, action in actions.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in actions.items():
            sigaction(number, action, None)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
