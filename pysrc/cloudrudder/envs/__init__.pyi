from .batch import State
from .flat import FlatActions
from .registry import from_julia, register
from .single import Env
from .vector import VectorEnv

__all__ = ["Env", "FlatActions", "State", "VectorEnv", "from_julia", "register"]
