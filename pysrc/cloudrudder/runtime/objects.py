"""Julia objects, between our handles and juliacall's wrappers. Its imports wait for first use."""

import sys
from collections.abc import Sequence
from typing import Any

from cloudrudder.errors import InputError
from cloudrudder.runtime.calls import Handle, exclusively
from cloudrudder.runtime.package import NAME


def use_packages(names: Sequence[str]) -> None:
    """Load these from Julia's registry, and install what is missing. This needs no juliacall."""
    from cloudrudder.runtime import sciml

    sciml.load(names)


def juliacall_main(packages: Sequence[str] = ()) -> Any:
    import juliacall

    use_packages([NAME, *packages])
    return juliacall.Main


def _core() -> Any:
    base = juliacall_main().Base
    return base.require(base.Main, base.Symbol(NAME))


def to_juliacall(handle: Handle) -> Any:
    with exclusively():
        return _core().OBJECTS[handle.number]


def from_juliacall(value: object) -> Handle:
    if "juliacall" not in sys.modules:
        raise InputError(f"{value!r:.60} is not from Julia. Give what `to_julia` gave.")
    with exclusively():
        return Handle.numbered(_core().keep(value))
