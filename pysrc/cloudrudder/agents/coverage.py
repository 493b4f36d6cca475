"""Whether a policy is used within the settings that it was trained on."""

from contextlib import suppress
from typing import Any

from cloudrudder.agents.contenders import PRETRAINED
from cloudrudder.agents.policy import Policy
from cloudrudder.documents import pack
from cloudrudder.envs.task import Task
from cloudrudder.envs.variation import BETWEEN, Variation
from cloudrudder.errors import InputError, listing

_ONLY_THE_LENGTH = {"horizon"}


def outside_training(policy: Policy, task: Task, name: str) -> list[str]:
    """A warning, or none."""
    used, found = task.stored_settings(), []
    keys = (policy.settings.keys() & used.keys()) - _ONLY_THE_LENGTH
    if name == PRETRAINED:
        keys = {key for key in keys if not _is_shipped_for(task, key, used[key])}
    for key in sorted(keys):
        known, asked = (_as_variation(own[key]) for own in (policy.settings, used))
        if not _covers(known, asked):
            now, then = _words(asked), _words(known)
            found.append(f"{key} is {now}, not {then}" if now and then else f"{key} differs")
    return [f"{name} is used outside its training: {'; '.join(found)}."] if found else []


def _is_shipped_for(task: Task, key: str, value: Any) -> bool:
    """A pretrained policy is for the defaults of its scenario, and learned on other inputs."""
    usual = Task(task.system, task.system.defaults)
    if _content(usual.stored_settings()[key]) == _content(value):
        return True
    with suppress(InputError):  # where it is valid only beside other settings
        return usual.changed({key: value}).settings.variant() != usual.settings.variant()
    return False


def _as_variation(stored: Any) -> Variation:
    return Variation.read(stored, lambda value: value, "") or Variation("one_of", (stored,))


def _covers(known: Variation, asked: Variation) -> bool:
    if known.kind == BETWEEN:
        low, high = known.values
        return all(isinstance(one, int | float) and low <= one <= high for one in asked.values)
    values = asked.options
    if values is None or len(values) > len(known.values) + len(asked.values):
        return False
    return {_content(one) for one in values} <= {_content(one) for one in known.values}


def _content(value: Any) -> bytes:
    return pack({"value": float(value) if isinstance(value, int) else value})


def _words(variation: Variation) -> str:
    """Empty for what is too long to show, such as a model."""
    texts = [f"{one:g}" if isinstance(one, float) else str(one) for one in variation.values]
    if max(map(len, texts)) > 40:
        return ""
    return " to ".join(texts) if variation.kind == BETWEEN else listing(texts)
