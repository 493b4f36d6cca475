from typing import Annotated

from cloudrudder.cli import options
from cloudrudder.cli.options import switch
from cloudrudder.cli.output import print_json, say
from cloudrudder.runtime import load_package, package, self_check, sharing
from cloudrudder.runtime.cache import cache_folder
from cloudrudder.runtime.calls import start


def setup(
    with_sciml: Annotated[
        bool,
        switch(
            "--sciml", "Also install PythonCall, ForwardDiff, OrdinaryDiffEq and SciMLSensitivity."
        ),
    ] = False,
    with_envs: Annotated[
        bool, switch("--envs", "Also compile the environments and the airflow solver.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    if with_sciml:
        sharing.install_sciml()
    if with_envs:
        for image in package.IMAGES:
            load_package(image)
    started, julia = self_check.report(), start().environment.julia
    if as_json:
        print_json({"julia": julia.executable, "cache": str(cache_folder()), "start": started})
    else:
        say(f"Ready: {started}. The cache is {cache_folder()}")
