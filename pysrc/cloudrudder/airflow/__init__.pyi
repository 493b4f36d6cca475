from .exchange import from_julia, to_julia
from .fast_model import FastModel, fit_room
from .results import Airflow
from .running import room

__all__ = ["Airflow", "FastModel", "fit_room", "from_julia", "room", "to_julia"]
