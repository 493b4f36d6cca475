"""Has juliacall share cloudrudder's Julia, whichever of the two is imported first.

A process holds only one Julia. Until juliacall is imported, this loads nothing.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        from cloudrudder.runtime.sharing import juliacall_starting

        with juliacall_starting():
            super().exec_module(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "juliacall" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


if "juliacall" in sys.modules:
    from cloudrudder.runtime.bridges import meet_juliacall

    meet_juliacall()
else:
    sys.meta_path.insert(0, _Finder())
