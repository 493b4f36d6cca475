"""Finds or installs Julia, starts it and calls it. Importing this starts nothing."""

from cloudrudder.runtime.calls import Handle, call

__all__ = ["Handle", "call"]
