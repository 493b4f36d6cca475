"""A command imports what it uses, and no more."""

import ast
import re
import subprocess
import sys

from cloudrudder.cli import COMMANDS, SECTIONS

RESEARCH = (
    r"cloudrudder\.(agents|studies|airflow|envs\.(?!table$|registry$))|torch|stable_baselines3|ray$"
)


def loaded_after(*stages):
    """The modules of a new process, after each of these command lines in turn."""
    code = (
        "import contextlib, sys\n"
        "from cloudrudder.cli import main\n"
        f"for arguments in {[stage.split() for stage in stages]}:\n"
        "    try:\n"
        "        with contextlib.redirect_stdout(sys.stderr):\n"
        "            main(arguments)\n"
        "    except SystemExit as stop:\n"
        "        assert stop.code == 0, arguments\n"
        "    print(list(sys.modules))"
    )
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return [ast.literal_eval(line) for line in child.stdout.splitlines()]


def matching(pattern, modules):
    return [name for name in modules if re.match(pattern, name)]


def test_the_main_job_loads_nothing_of_the_research_half():
    helps = [f"{name} --help" for name in [*SECTIONS["Operating services"], *SECTIONS["Set-up"]]]
    after_help, after_demo, *_, after_all = loaded_after("--help", "demo", *helps)
    assert matching(r"cloudrudder\.cli\.", after_help) == ["cloudrudder.cli.output"]
    assert not matching(
        r"cloudrudder\.(model|traces|runtime|julia)\b|rich|pandas|scipy", after_help
    )
    assert "cloudrudder.planning.rightsize" in after_demo
    assert not matching(r"cloudrudder\.(control|report|testbed\.running)|matplotlib", after_demo)
    assert not matching(r"scipy\.(special|optimize)", after_demo)
    assert not matching(RESEARCH, after_all)


def test_the_list_and_a_commands_own_help_have_the_same_summary(cli):
    listed = " ".join(cli("--help").out.split())
    assert re.search("Operating services: demo .* Research: envs .* Set-up: doctor", listed)
    for name, summary in COMMANDS.items():
        assert f" {name} {summary}" in listed
        assert summary in " ".join(cli(name, "-h").out.split())


def test_a_mistyped_command_gets_a_suggestion(cli):
    result = cli("optimse")
    assert (result.code, result.out) == (2, "")
    assert "Did you mean 'optimize'?" in result.err
