from typing import Annotated

import typer

import cloudrudder as cr
from cloudrudder.agents.benchmark.leaderboard import leaderboard_blocks
from cloudrudder.cli import options
from cloudrudder.cli.options import Texts, flag
from cloudrudder.cli.output import print_json, warn
from cloudrudder.cli.tables import print_blocks


def leaderboard(
    env: Annotated[
        str | None, typer.Argument(metavar="[ENV]", help="Leave it out for all fourteen.")
    ] = None,
    policy: Annotated[Texts, flag("NAME|FILE", "Add yours. A * stands for seeds.")] = None,
    data: Annotated[str | None, flag("DIR", "Real data, to play real traces too.")] = None,
    episodes: Annotated[int | None, flag("N", "In each test. [default: the scenario's]")] = None,
    seed: Annotated[int, flag("S", "Published scores are for 0.")] = 0,
    as_json: options.Json = False,
) -> None:
    result = cr.leaderboard(env, policy, data=data, episodes=episodes, seed=seed)
    if as_json:
        print_json(result.to_dict())
    else:
        print_blocks(leaderboard_blocks(result))
    warn(result.warnings)
