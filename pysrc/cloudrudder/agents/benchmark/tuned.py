"""The parameters that the search found for each baseline, as `tuned.toml` keeps them."""

import tomllib
from collections.abc import Mapping
from typing import Any

import tomli_w

from cloudrudder.agents.shipped import BENCHMARK_FOLDER
from cloudrudder.documents import replacing

_FILE = BENCHMARK_FOLDER / "tuned.toml"
Tuned = dict[str, dict[str, Any]]
"""By baseline, its parameters."""


def tuned_parameters(env: str) -> Tuned:
    found: Tuned = tomllib.loads(_FILE.read_text("utf-8")).get(env, {})
    return found


def tuned_rule(env: str, name: str) -> str:
    """The baseline with its parameters, as `evaluate` takes it."""
    pairs = ",".join(f"{key}={one}" for key, one in tuned_parameters(env).get(name, {}).items())
    return f"{name}:{pairs}" if pairs else name


def keep_tuned(by_env: Mapping[str, Tuned]) -> None:
    table = tomllib.loads(_FILE.read_text("utf-8")) | dict(by_env)
    with replacing(_FILE) as file:
        file.write(b"# Written by scripts/train-pretrained.\n")
        tomli_w.dump(dict(sorted(table.items())), file)
