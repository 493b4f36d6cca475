"""A journal's entries as sentences and tables, for the terminal, a notebook and the report."""

from collections.abc import Sequence
from datetime import UTC, datetime

from cloudrudder.control.entries import (
    Action,
    AnyEntry,
    Note,
    Setting,
    Started,
    Stopped,
    Window,
)
from cloudrudder.display import Block, Table, number
from cloudrudder.errors import listing
from cloudrudder.planning.search.limits import format_figure

_MOST_MEMBERS = 6


def clock_time(entry: AnyEntry, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(entry.time, UTC).strftime(form)


def setting_text(setting: Setting | None) -> str:
    if setting is None:
        return "unknown"
    parts = [
        (f"{service}: " if len(setting.weights) > 1 else "")
        + listing((f"{name} {share:.0%}" for name, share in own.items()), _MOST_MEMBERS)
        for service, own in setting.shares.items()
    ]
    return "; ".join(parts + [f"{name} x{count}" for name, count in setting.counts.items()])


def tightest(window: Window) -> str | None:
    """The limit that the window came nearest to, or went furthest over."""
    latency = window.measured.latency if window.measured else {}
    return max(latency, key=lambda label: latency[label] / window.limits[label], default=None)


def is_over(window: Window) -> bool:
    label = tightest(window)
    return bool(label and window.measured and window.measured.latency[label] > window.limits[label])


def latency_text(window: Window) -> str:
    if not (window.measured and (label := tightest(window))):
        return ""
    text = f"{label} {format_figure(label, window.measured.latency[label])}"
    return f"{text} (over)" if is_over(window) else text


def decision_text(window: Window) -> str:
    decision = window.decision
    if decision.setting is None:
        return f"{decision.action.capitalize()}. {decision.reason}"
    verb = decision.action.capitalize() if window.applies else f"Advice: {decision.action}"
    return f"{verb} to {setting_text(decision.setting)}. {decision.reason}"


def sentence(entry: AnyEntry) -> str:
    """Empty for what only the controller needs."""
    match entry:
        case Started():
            verb = "Steering" if entry.applies else "Only advising, without --apply, on"
            return f"{verb} {listing(entry.targets)}, with the {entry.policy} policy."
        case Window(measured=measured):
            facts = [f"{measured.rate:.4g}/s", latency_text(entry)] if measured else []
            facts += [f"cost {number(measured.cost)}"] if measured and measured.cost else []
            details = f" ({', '.join(filter(None, facts))})" if facts else ""
            return f"Window {entry.number}{details}: {decision_text(entry)}"
        case Action():
            return f"Window {entry.window}: {entry.status}. {entry.text}"
        case Note():
            return entry.text
        case Stopped():
            return f"Stopped. {entry.text}"
    return ""


def window_table(entries: Sequence[AnyEntry], most: int) -> Table:
    """The latest windows."""
    outcomes = {one.window: one.status for one in entries if isinstance(one, Action)}
    windows = [one for one in entries if isinstance(one, Window)][-most:]

    def row(window: Window) -> list[str]:
        measured, action = window.measured, window.decision.action
        outcome = outcomes.get(window.number, "applying" if window.applies else "advised")
        return [
            str(window.number),
            clock_time(window, "%H:%M:%S"),
            setting_text(window.setting),
            f"{action}, {outcome}" if window.decision.setting else action,
            f"{measured.rate:.4g}" if measured else "",
            latency_text(window),
            number(measured.cost) if measured and measured.cost else "",
        ]

    headings = ["window", "UTC", "ran with", "decision", "req/s", "latency", "cost"]
    return Table(headings, list(map(row, windows)), names=4)


def overview(entries: Sequence[AnyEntry]) -> str:
    if not (windows := [one for one in entries if isinstance(one, Window)]):
        return "No window has ended yet."
    applied = sum(isinstance(one, Action) and one.status == "applied" for one in entries)
    return (
        f"Windows: {len(windows):,}, from {clock_time(windows[0])} to {clock_time(windows[-1])} "
        f"UTC. Over a limit: {sum(map(is_over, windows)):,}. Changes applied: {applied:,}."
    )


def history_blocks(entries: Sequence[AnyEntry], most: int = 40) -> list[Block]:
    windows = [one for one in entries if isinstance(one, Window)]
    last: list[Block] = [window_table(entries, most), sentence(windows[-1])] if windows else []
    return [overview(entries), *last]
