import shlex
from pathlib import Path
from typing import Annotated, Any

import cloudrudder as cr
from cloudrudder.cli import env_options, options
from cloudrudder.cli.options import Texts, flag, output_flag, switch
from cloudrudder.cli.output import print_json, say, say_written
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError


def train(
    env: env_options.Env,
    agent: env_options.Agent = None,
    steps: env_options.Steps = None,
    settings: env_options.Set = None,
    param: env_options.Param = None,
    seed: Annotated[int | None, flag("S", "[default: 0]")] = None,
    output: Annotated[
        str | None,
        output_flag("DIR", "For the policy, the curve and the checkpoint. [default: runs/ENV]"),
    ] = None,
    resume: Annotated[bool, switch("--resume", "Go on from the checkpoint.")] = False,
    checkpoint_every: Annotated[float, flag("SECONDS", "Between checkpoints.")] = 30,
    tensorboard: Annotated[bool, switch("--tensorboard", "Write the curve for it too.")] = False,
    online: Annotated[bool, switch("--online", "Learn through one unbroken run.")] = False,
    change: Annotated[Texts, flag("STEP:KEY=VALUE", "A setting that changes in that run.")] = None,
    freeze: Annotated[
        int | None, flag("STEP", "When a copy of the policy is frozen. [default: the first change]")
    ] = None,
    beside: Annotated[Texts, flag("NAME|FILE", "A policy to run beside it.")] = None,
    extend: env_options.Extend = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    env_options.extend(extend)
    result = cr.train(
        env,
        agent,
        steps=steps,  # type: ignore[arg-type]
        set=env_options.assignments(settings, "--set"),
        param=env_options.assignments(param, "--param"),
        seed=seed,
        output=output or Path("runs", Task.named(env).system.name),
        force=force,
        resume=resume,
        checkpoint_every=checkpoint_every,
        tensorboard=tensorboard,
        online=online,
        change=_changes(change),
        freeze=freeze,
        beside=beside or (),
    )
    policy, last = result.policy, result.curve[-1]
    if as_json:
        facts = {
            key: getattr(policy, key) for key in ("env", "agent", "parameters", "steps", "seed")
        }
        return print_json(facts | {"curve": result.curve, "files": result.files})
    length = f"{policy.steps:,} steps in {last.seconds:,.0f} s"
    say(f"Trained {policy.agent} on {policy.env} for {length}.")
    say_written(result.files)
    loading = [word for file in extend or () for word in ("--extend", file)]
    command = ["cloudrudder", "evaluate", env, *loading, "--policy", result.files[0]]
    return say(f"To score it: {shlex.join(command)}")


def _changes(texts: Texts) -> dict[Any, dict[str, Any]]:
    by_step: dict[str, list[str]] = {}
    for text in texts or ():
        step, sign, assignment = text.partition(":")
        if not sign or "=" in step:
            raise InputError(f"--change {text}: expected STEP:KEY=VALUE, such as 50000:cost=1.")
        by_step.setdefault(step, []).append(assignment)
    return {
        step: env_options.assignments(own, f"--change {step}:") for step, own in by_step.items()
    }
