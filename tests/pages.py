"""Runs the examples on a page of the manual, and compares their output with what the page shows.

The blocks of a page run from top to bottom, in one folder and with one set of Python names.

| Block | What is done |
|---|---|
| `console` | Each `$ command` runs. Its output, warnings and errors are compared. |
| `pycon` | It is a doctest. |
| `sh` | Its `cloudrudder` commands must succeed. Long ones are shortened, or only parsed. |
| `python` | It runs, and must print nothing. |
| One that begins `# NAME.EXT` | It is written to that file. A Julia file is included. |
| Any other `toml` | It must be a stable model, unless it is a `[[target]]`. |

`REFRESH_MANUAL=1 pytest tests/test_manual.py -k PAGE` rewrites the output that does not match.
"""

import doctest
import re
import shlex
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import cloudrudder as cr
from cloudrudder import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

TOLERANCE = 0.03
"""Simulated figures differ a little between processors, and between compiles of the core."""
_NUMBER = r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?(?!\w|\.\d)"

_SHORTER = {
    "train": ["--steps", "600"],
    "evaluate": ["--episodes", "1"],
    "leaderboard": ["--episodes", "2"],
    "schedule": ["--budget", "0.1s"],
    "testbed": ["--duration", "1s"],
}
_ONLY_PARSED = re.compile(
    r"^(collect|control|journal|sweep|reproduce|room (?!--template)|room$)|--online|air=solver"
    r"|haproxy\.log|monday/|traces/|run/spans|live\.yaml|--metrics|\w shop\b|room\.fitted|\.epw"
    r"|seed-\*|--dataset|--data DIR"
)
"""These take minutes, or need a live system or the reader's own files. Other tests run them."""


def matches(shown, printed):
    """Words must be the same and numbers close. `...` in what is shown stands for anything."""
    shown, printed = _plain(shown), _plain(printed)
    texts = (".*?".join(map(re.escape, text.split("..."))) for text in re.split(_NUMBER, shown))
    found = re.fullmatch(f"({_NUMBER})".join(texts).replace(r"\ .*?\ ", r"\ (?:.*?\ )??"), printed)
    return found is not None and all(
        _value(number) == pytest.approx(_value(one[0]), rel=0, abs=_slack(one) * (1 + 1e-9))
        for one, number in zip(re.finditer(_NUMBER, shown), found.groups(), strict=True)
    )


def _plain(text):
    """A table's padding and rules follow the width of its numbers."""
    return " ".join(re.sub("─+", "─", text.replace(doctest.BLANKLINE_MARKER, "")).split())


def _value(number):
    return float(number.replace(",", ""))


def _slack(number):
    before, after = number.string[: number.start()], number.string[number.end() :]
    relative = TOLERANCE * abs(_value(number[0]))
    if after.startswith("%") or re.search(r"weight[ =:]+$", before):
        return max(relative, 1)
    if decimals := re.search(r"\.(\d+)(?:e(.+))?", number[0]):
        return max(relative, 10.0 ** (int(decimals[2] or 0) - len(decimals[1])))
    return relative if re.match(r" ?[mµ]?s\b", after) else 0


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int
    """Of its text in the page, from 0."""


def all_blocks(page):
    fences = (one for one in MarkdownIt().parse(page.read_text("utf-8")) if one.type == "fence")
    return [Block(one.info, one.content, one.map[0] + 1) for one in fences]


def blocks(page, language):
    return [block.text for block in all_blocks(page) if block.language == language]


@dataclass(frozen=True)
class Mismatch:
    line: int
    """Where the shown output begins in the page, from 0."""
    shown: str
    printed: str

    def __str__(self):
        return f"Line {self.line + 1} shows:\n{self.shown}\nbut this was printed:\n{self.printed}"


def refresh(page, mismatches):
    lines = page.read_text("utf-8").splitlines()
    for one in reversed(mismatches):
        end = one.line + len(one.shown.rstrip().splitlines())
        lines[one.line : end] = map(_fitted, one.printed.rstrip().splitlines())
    page.write_text("\n".join(lines) + "\n", "utf-8")


def _fitted(line):
    """A long sentence is wrapped, as a terminal would. A row of a table is not."""
    if "  " in line or "─" in line:
        return line.rstrip()
    return textwrap.fill(line, 100, break_on_hyphens=False, break_long_words=False)


class Reader:
    """Follows a page in the present folder, and notes where it sees something else."""

    def __init__(self, capsys):
        self.mismatches, self._capsys, self._names = [], capsys, {}

    def follow(self, block):
        if name := re.match(r"# (\w+\.\w+)\n", block.text):
            self._write(Path(name[1]), block.text)
        elif block.language == "toml" and not block.text.startswith("[[target]]"):
            self._write(Path("app.toml"), block.text)
        elif block.language == "python":
            self._capsys.readouterr()
            exec(block.text, self._names)
            assert not self._capsys.readouterr().out, f"line {block.line}: show it as `pycon`"
        elif block.language == "pycon":
            self._python_session(block)
        elif block.language == "console":
            self._shell_session(block)
        elif block.language == "sh":
            for line in re.findall(r"(?m)^cloudrudder .*", block.text.replace("\\\n", "")):
                self._try(shlex.split(re.split(r" [|>] ", line)[0], comments=True)[1:])

    def _write(self, file, text):
        file.write_text(text, "utf-8")
        if file.suffix == ".jl":
            cr.julia.include(file)
        elif file.name == "control.toml":
            cr.control.Controller(file)
        elif file.suffix == ".toml" and file.name != "room.toml":
            assert cr.load(file).predict().stable

    def _python_session(self, block):
        text = re.sub(r"(?m)^\n", f"{doctest.BLANKLINE_MARKER}\n", block.text)
        session = doctest.DocTestParser().get_doctest(text, self._names, "page", None, block.line)
        _Runner(self.mismatches).run(session, clear_globs=False)
        self._names = session.globs

    def _shell_session(self, block):
        assert block.text.startswith("$ "), f"line {block.line}: no command"
        for one in re.finditer(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.text):
            command, shown = one[1].replace("\\\n", ""), one[2]
            if command.startswith("cloudrudder "):
                code, printed, log = self._run(shlex.split(command, comments=True)[1:])
                printed += "".join(re.findall(r"(?m)^(?:warning|error): .*\n", log))
                assert bool(code) == ("error: " in shown), (command, printed)
            else:
                printed = subprocess.check_output(command, shell=True, encoding="utf-8")
            if not matches(shown, printed):
                line = block.line + block.text.count("\n", 0, one.start(2))
                self.mismatches.append(Mismatch(line, shown, printed))

    def _try(self, arguments):
        name, *rest = arguments
        if _ONLY_PARSED.search(" ".join(arguments)):
            cli.load_command(name).make_context(name, rest)
        else:
            code, _, log = self._run(arguments + _SHORTER.get(name, []))
            assert code == 0, (arguments, log)

    def _run(self, arguments):
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main(arguments)
        return stop.value.code, *self._capsys.readouterr()


class _Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return matches(want, got)


class _Runner(doctest.DocTestRunner):
    def __init__(self, mismatches):
        super().__init__(_Checker(), verbose=False)
        self._mismatches = mismatches

    def report_failure(self, out, test, example, got):
        line = test.lineno + example.lineno + example.source.count("\n")
        shown = example.want.replace(doctest.BLANKLINE_MARKER, "")
        without_stack = re.sub(r"(?m)^(Traceback .*\n)(?: .*\n)+", r"\1", got)
        self._mismatches.append(Mismatch(line, shown, without_stack))

    def report_unexpected_exception(self, out, test, example, exc_info):
        raise exc_info[1]
