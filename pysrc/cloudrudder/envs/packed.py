"""Julia objects of the environments that pickle."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cloudrudder import runtime
from cloudrudder.julia.values import reply_bytes
from cloudrudder.runtime.package import ENVIRONMENTS


class Packed:
    def __init__(self, handle: runtime.Handle) -> None:
        self.handle = handle

    def content(self) -> NDArray[np.uint8]:
        return reply_bytes(runtime.Handle("pack_object", owner=self.handle))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self.content(),)


def _unpack(content: NDArray[np.uint8]) -> Packed:
    runtime.load_package(ENVIRONMENTS)
    return Packed(runtime.Handle("unpack_object", content))
