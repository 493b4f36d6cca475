from .batch import State
from .registry import from_julia, register
from .single import Env
from .vector import VectorEnv

__all__ = ["Env", "State", "VectorEnv", "from_julia", "register"]
