import json
import os
import pickle
import subprocess
import sys

import gymnasium

from cloudrudder.envs.registry import find_system
from cloudrudder.envs.table import BUILT_IN
from cloudrudder.runtime import package

STEP_EACH = """
import json, sys, gymnasium, cloudrudder
from cloudrudder.runtime import calls

for name in sys.argv[1:]:
    env = gymnasium.make(f"cloudrudder/{name}-v0")
    env.reset(seed=0)
    env.step(env.action_space.sample())
    print(json.dumps(sorted(calls._runtime.packages)))
"""
UNPICKLE = """
import json, pickle, sys
from cloudrudder.runtime import calls

pickle.load(sys.stdin.buffer)
print(json.dumps(sorted(calls._runtime.packages)))
"""
SHARED = {package.THERMAL, package.ENVIRONMENTS}


def packages_loaded(script, *arguments, given=None, **variables):
    command, environment = [sys.executable, "-c", script, *arguments], os.environ | variables
    child = subprocess.run(command, env=environment, input=given, capture_output=True)
    assert child.returncode == 0, child.stderr
    return [set(json.loads(line)) for line in child.stdout.splitlines()]


def test_every_image_is_listed():
    assert {one.name for one in package.images_folder().iterdir()} == set(package.IMAGES)


def test_an_environment_loads_only_its_family_and_finds_its_steps_compiled(tmp_path):
    log = tmp_path / "compiled.jl"
    flags = {
        "CLOUDRUDDER_BRIDGE": "embedded",
        "CLOUDRUDDER_JULIA_OPTIONS": f"--trace-compile={log}",
    }
    expected = set(SHARED)
    for name, loaded in zip(BUILT_IN, packages_loaded(STEP_EACH, *BUILT_IN, **flags), strict=True):
        if family := find_system(name).family:
            expected.add(package.FAMILIES[family])
        assert loaded == expected

    compiled = log.read_text()
    assert "precompile(" in compiled
    for function in ("create_environment", "create_batch", "start", "reset!", "step_and_count!"):
        assert f"typeof(CloudRudderEnvs.{function})" not in compiled
    assert "CloudRudderEnvs.Batch{" not in compiled


def test_a_pickled_state_loads_its_family():
    env = gymnasium.make("cloudrudder/DevicePower-v0").unwrapped
    env.reset(seed=0)
    loaded = packages_loaded(UNPICKLE, given=pickle.dumps(env.get_state()))
    assert loaded == [SHARED | {package.FAMILIES["power"]}]
