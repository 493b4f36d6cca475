"""The command line: one file per command, and no logic of its own.

The command NAME is the function NAME in `NAME.py`, which is imported only when it is asked for.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from importlib import import_module
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import cloudrudder as cr
from cloudrudder.cli.output import accept_any_name, complain
from cloudrudder.errors import CloudRudderError, InputError, naming_flags

SECTIONS = {
    "Operating services": {
        "demo": "Run the main job on traces that were recorded from the testbed.",
        "collect": "Save traces from Jaeger or Tempo, and metrics from Prometheus, as one folder.",
        "inspect": "Show what trace or log files hold, and check them. This needs no Julia.",
        "fit": "Fit a model to traces or logs, and save it.",
        "predict": "Predict latency and utilisation with another rate, weights or replicas.",
        "simulate": "Simulate request by request, with no scaling to the recording.",
        "rightsize": "Find the requests and autoscaler settings that cost least under a limit.",
        "optimize": "Find the cheapest weights and replica counts that meet a latency limit.",
        "capacity": "Find the highest rate that meets a limit, and what losing a replica does.",
        "explain": "Show where slow requests spend their time, and what each remedy buys.",
        "compare": "Tell whether the code got slower between two recordings, apart from the load.",
        "validate": "Check a model's prediction against a new recording.",
        "testbed": "Run a small application behind a real proxy, under load, on loopback.",
        "control": "Watch a live system, refit, and take one bounded step after each window.",
        "journal": "Show what a controller has seen and done.",
    },
    "Research": {
        "envs": "List the environments, or one's settings, baselines and agents.",
        "train": "Train an agent, and write its policy and its learning curve.",
        "evaluate": "Compare policies on identical random inputs.",
        "leaderboard": "Rank tuned rules, learners and your policy on the benchmark scenarios.",
        "sweep": "Try seeds and hyperparameters with Ray Tune, and rank them.",
        "room": "Solve the airflow in a server room, for inlet temperatures, pictures and VTK.",
        "schedule": "Find a short schedule for a job graph, with a lower bound and a Gantt chart.",
        "reproduce": "Rerun a published result, and compare it claim by claim.",
    },
    "Set-up": {
        "doctor": "Check the install. This downloads nothing.",
        "setup": "Install Julia and compile the core now, so that later runs need no network.",
    },
}
"""The one place for each command's summary, in the list and in its own help."""
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}


def load_command(name: str) -> Any:
    """As a command of Click. Its `make_context(name, arguments)` parses without running it."""
    one = typer.Typer(add_completion=False, rich_markup_mode=None)
    command = getattr(import_module(f"cloudrudder.cli.{name}"), name)
    one.command(name, help=COMMANDS[name])(_with_groups_spread(command))
    return typer.main.get_command(one)


def _with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter that is a dataclass is a group of flags. Typer is shown its fields instead."""
    own = signature(command).parameters
    groups: dict[str, Any] = {
        name: one.annotation for name, one in own.items() if is_dataclass(one.annotation)
    }
    flags = {name: signature(group).parameters for name, group in groups.items()}
    parameters = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for name, one in own.items()
        for parameter in (flags[name].values() if name in groups else [one])
    ]

    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{flag: given.pop(flag) for flag in flags[name]})
        command(**given)

    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


class _LazyCommands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        # Typer takes its suggestions for a mistyped command from these keys.
        settings["commands"] = dict.fromkeys(COMMANDS)
        super().__init__(**settings)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return load_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for heading, section in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), text) for name, text in section.items()])


app = typer.Typer(
    cls=_LazyCommands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"cloudrudder {cr.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Traces and metrics in; the cheapest settings that meet a latency limit out.

    Exit codes: 0 done, 2 bad input, 3 no setting meets the limit, 4 a check found a regression,
    1 anything else.
    """


def main(arguments: list[str] | None = None) -> None:
    accept_any_name()
    try:
        with naming_flags():
            app(arguments, prog_name="cloudrudder")
    except CloudRudderError as error:
        complain("error", str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception as error:
        if os.environ.get("CLOUDRUDDER_DEBUG"):
            raise
        complain("error", f"{error!r}. This is a bug; CLOUDRUDDER_DEBUG=1 shows where it happened.")
        sys.exit(1)
