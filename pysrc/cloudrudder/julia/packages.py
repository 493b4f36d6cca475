"""The Julia that cloudrudder runs, for the user's own code."""

from typing import Any

from cloudrudder import runtime


def using(*packages: str) -> Any:
    """juliacall's `Main`, after `using CloudRudder` and these packages.

    What is missing, PythonCall too, is first installed from Julia's registry into the cache.

    Args:
        *packages: Names, such as `"ForwardDiff"`, `"OrdinaryDiffEq"` or `"CloudRudderEnvs"`.

    Raises:
        SetupError: If one is missing and cannot be installed. Nothing is changed then.
    """
    main = runtime.juliacall_main(packages)
    main.seval(f"using {', '.join(('CloudRudder', *packages))}")
    return main
