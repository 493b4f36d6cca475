"""Finds or installs Julia, starts it and calls it. Importing this starts nothing."""

from cloudrudder.runtime.calls import Handle, call, load_package, start_soon, thread_count
from cloudrudder.runtime.objects import from_juliacall, juliacall_main, to_juliacall, use_packages
from cloudrudder.runtime.slices import call_in_slices

__all__ = [
    "Handle",
    "call",
    "call_in_slices",
    "from_juliacall",
    "juliacall_main",
    "load_package",
    "start_soon",
    "thread_count",
    "to_juliacall",
    "use_packages",
]
