from . import agents, airflow, control, envs, julia, learning, report
from .agents.benchmark.leaderboard import leaderboard
from .agents.evaluate import evaluate
from .agents.policy import load_policy
from .agents.schedule import schedule
from .agents.sweep import sweep
from .agents.train import train
from .airflow.running import room
from .collecting import Collection, collect
from .control.simulated import simulate_control
from .errors import (
    CloudRudderError,
    ExtensionError,
    InputError,
    JuliaError,
    LimitError,
    SetupError,
)
from .metrics.metrics import Metrics
from .metrics.reading import read_metrics
from .model import examples
from .model.fit.fit import fit
from .model.model import Model, load
from .model.predict.prediction import Prediction
from .model.predict.simulate import Simulation
from .planning.capacity import Capacity, capacity
from .planning.compare import Comparison, compare
from .planning.explain import Explanation, explain
from .planning.optimize import optimize
from .planning.plan import Plan
from .planning.rightsize import rightsize
from .planning.sizing.result import SizePlan
from .planning.validate import Validation, validate
from .studies.reproduce import reproduce
from .testbed import Testbed
from .traces.reading import read_traces
from .traces.requests.summary import inspect

__version__: str

__all__ = [
    "Capacity",
    "CloudRudderError",
    "Collection",
    "Comparison",
    "Explanation",
    "ExtensionError",
    "InputError",
    "JuliaError",
    "LimitError",
    "Metrics",
    "Model",
    "Plan",
    "Prediction",
    "SetupError",
    "Simulation",
    "SizePlan",
    "Testbed",
    "Validation",
    "agents",
    "airflow",
    "capacity",
    "collect",
    "compare",
    "control",
    "envs",
    "evaluate",
    "examples",
    "explain",
    "fit",
    "inspect",
    "julia",
    "leaderboard",
    "learning",
    "load",
    "load_policy",
    "optimize",
    "read_metrics",
    "read_traces",
    "report",
    "reproduce",
    "rightsize",
    "room",
    "schedule",
    "simulate_control",
    "sweep",
    "train",
    "validate",
]
