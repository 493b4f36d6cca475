import math
import re
from pathlib import Path
from typing import Annotated

import cloudrudder as cr
from cloudrudder.agents.sweep import Candidate
from cloudrudder.cli import env_options, options
from cloudrudder.cli.options import Texts, flag, output_flag
from cloudrudder.cli.output import print_json, say_written, warn
from cloudrudder.cli.tables import print_table
from cloudrudder.envs.task import Task

_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*])")


def sweep(
    env: env_options.Env,
    agent: env_options.Agent = None,
    grid: Annotated[
        Texts, flag("KEY=A,B", "Values of a parameter, all of which are tried.")
    ] = None,
    ranges: Annotated[Texts, flag("KEY=LOW:HIGH", "A parameter to draw.", "--range")] = None,
    samples: Annotated[int, flag("N", "Draws from the ranges.")] = 8,
    seeds: Annotated[int, flag("N", "Runs of each candidate.")] = 3,
    seed: Annotated[int, flag("S", "The first of them.")] = 0,
    steps: env_options.Steps = None,
    settings: env_options.Set = None,
    param: env_options.Param = None,
    episodes: env_options.Episodes = None,
    workers: Annotated[
        int | None, flag("N", "Trials at once. [default: one for each core]")
    ] = None,
    address: Annotated[
        str | None, flag("HOST:PORT", "A running Ray cluster. [default: this machine]")
    ] = None,
    output: Annotated[
        str | None, output_flag("DIR", "For the table and the policies. [default: sweeps/ENV]")
    ] = None,
    extend: env_options.Extend = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    env_options.extend(extend)
    grids = env_options.assignments(grid, "--grid")
    result = cr.sweep(
        env,
        agent,
        grid={key: _OUTSIDE_BRACKETS.split(text) for key, text in grids.items()},
        range={k: v.split(":") for k, v in env_options.assignments(ranges, "--range").items()},
        samples=samples,
        seeds=seeds,
        seed=seed,
        steps=steps,  # type: ignore[arg-type]
        set=env_options.assignments(settings, "--set"),
        param=env_options.assignments(param, "--param"),
        episodes=episodes,
        workers=workers,
        address=address,
        output=output or Path("sweeps", Task.named(env).system.name),
        force=force,
    )
    if as_json:
        print_json(result)
    else:
        rows = [[*map(_shown, one.parameters.values()), *_scores(one)] for one in result.candidates]
        keys = list(result.candidates[0].parameters)
        print_table([*keys, "median return", "lowest", "highest"], rows, names=len(keys))
        say_written(result.files)
    warn(f"Trial {one.number} failed: {one.failure}" for one in result.trials if one.failure)


def _scores(candidate: Candidate) -> list[str]:
    scores = candidate.median, candidate.lowest, candidate.highest
    return ["failed" if one == -math.inf else f"{one:,.7g}" for one in scores]


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return str(list(value) if isinstance(value, tuple) else value)
