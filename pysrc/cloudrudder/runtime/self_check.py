"""Start Julia and make it use its threads, its collector and its event loop."""

import sys
import time

from cloudrudder.errors import CloudRudderError
from cloudrudder.runtime.calls import call, start


def exercise() -> int:
    """Returns the number of threads used."""
    return call("self_check")


def report() -> str:
    began = time.perf_counter()
    bridge = start()
    seconds = time.perf_counter() - began
    return f"{bridge.name} bridge, threads: {exercise()}, started in {seconds:.2f} s"


if __name__ == "__main__":
    try:
        print(report())
    except CloudRudderError as error:
        sys.exit(str(error))
