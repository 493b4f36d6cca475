"""Environments from the user's Julia objects. Handles stand in for juliacall's wrappers."""

import pickle

import gymnasium
import pytest

import cloudrudder as cr
from cloudrudder.envs import registry
from cloudrudder.envs.table import BUILT_IN
from cloudrudder.envs.task import Task
from cloudrudder.runtime import Handle


@pytest.fixture
def register(monkeypatch, in_julia):
    monkeypatch.setattr(registry, "_USER_SYSTEMS", {})

    def changed(name, **fields):
        dynamics = Handle.numbered(in_julia.with_fields(Task.named(name).handle, **fields))
        return registry.register_dynamics(dynamics, "Mine")

    yield changed
    gymnasium.registry.pop("cloudrudder/Mine-v0", None)


def rewards(env, steps=20):
    env.reset(seed=1)
    act, found = env.unwrapped.baseline("random"), []
    for _ in range(steps):
        found.append((step := env.step(act()))[1])
        if step[2] or step[3]:
            break
    return found


@pytest.mark.parametrize("name", BUILT_IN)
def test_unchanged_dynamics_play_the_same_episode(register, name):
    assert rewards(gymnasium.make(register(name))) == rewards(
        gymnasium.make(f"cloudrudder/{name}-v0")
    )


def test_a_changed_field_is_that_setting_and_can_be_set_again(register):
    identifier = register("Autoscaling", horizon=37)
    assert gymnasium.make(identifier).unwrapped.horizon == 37
    theirs = cr.evaluate("Autoscaling", "oracle", episodes=2, set={"horizon": 11})
    assert (
        cr.evaluate(identifier, "oracle", episodes=2, set={"horizon": 11}).metrics == theirs.metrics
    )


def test_it_pickles_with_its_dynamics_and_takes_no_state_of_others(register):
    env = gymnasium.make(register("Autoscaling", horizon=37)).unwrapped
    env.reset(seed=0)
    content, state = pickle.dumps(env), env.get_state()
    registry._USER_SYSTEMS.clear()
    again = pickle.loads(content)
    assert rewards(again, 50) == rewards(env, 50)
    again.set_state(state)
    other = gymnasium.make(register("DataCenter")).unwrapped
    with pytest.raises(cr.InputError, match="same settings"):
        other.set_state(state)


def test_a_built_in_name_or_another_object_is_refused(in_julia):
    with pytest.raises(cr.InputError, match="built in"):
        registry.register_dynamics(Task.named("Mdp").handle, "Mdp")
    with pytest.raises(cr.InputError, match="Give an Environment"):
        registry.register_dynamics(Handle.numbered(in_julia.same((1, 2))), "Mine")
