"""Traces in, a queueing model and the cheapest load-balancer weights out.

Importing loads next to nothing: each name of `__init__.pyi` is loaded at its first use, and Julia
is found or installed at the first fit or prediction.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

import cloudrudder.envs  # noqa: E402 (registers the environments with Gymnasium)
import cloudrudder.juliacall_hook  # noqa: E402, F401
