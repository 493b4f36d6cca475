from .calibration import Calibration, calibrate_room
from .comparison import Comparison, compare_room
from .exchange import from_julia, to_julia
from .fast_model import FastModel, fit_room
from .headroom import Headroom
from .results import Airflow
from .running import room

__all__ = [
    "Airflow",
    "Calibration",
    "Comparison",
    "FastModel",
    "Headroom",
    "calibrate_room",
    "compare_room",
    "fit_room",
    "from_julia",
    "room",
    "to_julia",
]
