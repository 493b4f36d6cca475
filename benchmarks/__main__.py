import argparse
import importlib
import json
import sys

BENCHMARKS = {
    "gradient": "cost, p95 and their gradient on the 33-phase model, against diffrax",
    "read": "reading OTLP JSON, against pandas; reading and fitting five million spans",
    "fit": "reading and fitting 4,000 requests",
    "collect": "collecting 14 days of 100 workloads from Prometheus, against its own time",
    "startup": "the first compile, and whole commands",
    "recording": "the p95 error on the real recording, against the thesis's method",
    "accuracy": "errors, intervals and plans on random simulated applications",
    "production": "errors and capacity on random applications with workers, pools and retries",
    "metrics": "errors and capacity from a real Prometheus, with 1% of the traces and with none",
    "monitored": "a higher load on the real testbed, predicted from its Prometheus and Jaeger",
    "rightsize": "plans replayed on the reference simulator, against baselines and brute force",
    "rightsize_speed": "planning a week of 30 services, against optimize --scale",
    "explain": "the best remedy, against trying all on the reference simulator",
    "compare": "regressions found and false alarms, on the reference simulator",
    "simulate": "the event simulator, against Ciw, LINE and a loop for one network",
    "released": "simulating, predicting and optimising, against the released commit",
    "correction": "training a learned correction, against torchdiffeq",
    "extension": "a share law from a Julia file, against the built-in one",
    "scale": "optimising 100 services with 1,000 replicas, and a tenth of that",
    "control": "the two policies of the controller, in simulation over 20 seeds",
    "control_memory": "the memory of a controller over 1,000 simulated windows",
    "envs": "steps a second of the environments, in a batch and alone",
    "train": "the native PPO's time to a score, against that of Stable-Baselines3",
    "lattice": "the airflow solver, against lbmpy, the memory's speed and the clock",
    "gpu": "the airflow solver on a GPU, against its memory's speed and the clock",
    "testbed": "the live testbed against its model and a fit, at two time scales",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("name", nargs="?", choices=list(BENCHMARKS))
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if arguments.name is None:
        for name, description in BENCHMARKS.items():
            print(f"{name:16}{description}")
        return
    rows = importlib.import_module(f"benchmarks.{arguments.name}").run()
    if arguments.json:
        json.dump(
            {"rows": [vars(row) | {"ratio": row.ratio} for row in rows]}, sys.stdout, indent=2
        )
        print()
        return
    for row in rows:
        against = f"; peer {row.peer:.3g} {row.unit}; ratio {row.ratio:.3g}" if row.peer else ""
        print(f"{row.name}: {row.ours:.3g} {row.unit}{against}")


main()
