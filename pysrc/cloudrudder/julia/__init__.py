"""Users' own Julia code. See docs/extending.md and docs/sciml.md."""

from cloudrudder.julia.extensions import Extension
from cloudrudder.julia.files import include
from cloudrudder.julia.packages import using

__all__ = ["Extension", "include", "using"]
