"""Finds or installs Julia, starts it and calls it. Importing this starts nothing."""

from cloudrudder.runtime.calls import Handle, call, load_package, start_soon, thread_count
from cloudrudder.runtime.objects import from_juliacall, juliacall_main, to_juliacall, use_packages

__all__ = [
    "Handle",
    "call",
    "from_juliacall",
    "juliacall_main",
    "load_package",
    "start_soon",
    "thread_count",
    "to_juliacall",
    "use_packages",
]
