import subprocess
import sys

import pytest

from cloudrudder.testbed.programs.usage import UsageCounter

WORKER = "import time\nwhile time.process_time() < 0.4: pass\nprint(flush=True)\ntime.sleep(60)"
MASTER = f"""
import subprocess, sys
worker = subprocess.Popen([sys.executable, "-c", {WORKER!r}])
sys.stdin.readline()
worker.kill()
worker.wait()
print(flush=True)
sys.stdin.readline()
"""


def test_a_workers_time_counts_once_before_and_after_it_is_killed():
    counter, pipe = UsageCounter(), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", MASTER], stdin=pipe, stdout=pipe) as master:
        counter.watch({"web": master.pid})
        master.stdout.readline()
        working = counter.read()["web"]
        master.stdin.write(b"\n")
        master.stdin.flush()
        master.stdout.readline()
        late = UsageCounter()
        late.watch({"web": master.pid})
        killed = late.read()["web"]
        last = counter.read()["web"]
    assert 0.38 <= working.seconds < 0.7
    assert killed.seconds == pytest.approx(working.seconds, abs=0.06)
    assert 0 < killed.memory < working.memory
    assert counter.read()["web"] == (last.seconds, 0)
