from typing import Annotated

import cloudrudder as cr
from cloudrudder.agents.evaluate import evaluation_blocks
from cloudrudder.cli import env_options, options
from cloudrudder.cli.options import Texts, flag
from cloudrudder.cli.output import print_json, say_written, warn
from cloudrudder.cli.tables import print_blocks


def evaluate(
    env: env_options.Env,
    policy: Annotated[
        Texts,
        flag(
            "NAME|FILE",
            "Repeat it to compare with the first. A * stands for seeds. [default: baselines]",
        ),
    ] = None,
    settings: env_options.Set = None,
    param: Annotated[Texts, flag("KEY=VALUE", "A parameter of a search or a baseline.")] = None,
    episodes: env_options.Episodes = None,
    seed: Annotated[int, flag("S", "The same seed gives the same inputs.")] = 0,
    dataset: Annotated[str | None, flag("ID", "Keep the episodes as a Minari data set.")] = None,
    extend: env_options.Extend = None,
    as_json: options.Json = False,
) -> None:
    env_options.extend(extend)
    result = cr.evaluate(
        env,
        policy,
        set=env_options.assignments(settings, "--set"),
        param=env_options.assignments(param, "--param"),
        episodes=episodes,
        seed=seed,
        dataset=dataset,
    )
    if as_json:
        print_json(result.to_dict())
    else:
        print_blocks(evaluation_blocks(result))
        say_written([result.dataset] if result.dataset else [])
    warn(result.warnings)
