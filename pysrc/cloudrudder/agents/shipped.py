"""Where the policies that come with the package are."""

from pathlib import Path

from cloudrudder.envs.table import SCENARIO_VERSIONS
from cloudrudder.envs.task import Task

FOLDER = Path(__file__).with_name("pretrained")
BENCHMARK_FOLDER = FOLDER / "benchmark"
SEEDS = 5


def benchmark_file(env: str, seed: int) -> Path:
    return BENCHMARK_FOLDER / f"{env}-v{SCENARIO_VERSIONS[env]}-seed{seed}.policy"


def pretrained_file(task: Task) -> Path | None:
    """The benchmark's first seed, unless these settings have a policy of their own."""
    name, variant = task.system.name, task.settings.variant()
    if variant is None or name not in SCENARIO_VERSIONS:
        return None
    own = FOLDER / f"{name}-{variant}.policy"
    return own if own.is_file() else benchmark_file(name, 0)
