import json
import subprocess
import sys

from cloudrudder.envs.table import BUILT_IN

STEPS = """
import json, sys, gymnasium, cloudrudder

def report(found=None):
    print(json.dumps([found, list(sys.modules)]))

report([one for one in gymnasium.registry if one.startswith("cloudrudder/")])
gymnasium.make("cloudrudder/Autoscaling-v0").reset()
report()
from cloudrudder.agents.catalogue import description
from cloudrudder.envs.task import Task
report(description(Task.named("Autoscaling"), None))
"""


def test_each_step_loads_only_what_it_needs():
    child = subprocess.run([sys.executable, "-c", STEPS], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    (ids, imported), (_, used), (described, listed) = map(json.loads, child.stdout.splitlines())

    assert ids == [f"cloudrudder/{name}-v0" for name in BUILT_IN]
    ours = {one for one in imported if one.startswith("cloudrudder.")}
    assert ours == {"cloudrudder.envs", "cloudrudder.envs.table", "cloudrudder.juliacall_hook"}

    systems = [one for one in BUILT_IN.values() if f"cloudrudder.envs.systems.{one}" in used]
    assert systems == ["autoscaling"]
    assert not {"cloudrudder.model", "cloudrudder.control", "cloudrudder.agents"} & set(used)

    assert (described["agent"], described["parameters"][0]["name"]) == ("sac", "steps")
    assert not {"torch", "ray", "scipy", "matplotlib", "pandas"} & set(listed)
