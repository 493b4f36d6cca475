"""Networks as juliacall objects. CloudRudder's `entry/exchange.jl` is the other side."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cloudrudder import runtime
from cloudrudder.julia.files import construction
from cloudrudder.julia.values import ask, encode
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.extensions import attachments


class JuliaModel(NamedTuple):
    """A model as the structs of CloudRudder.jl."""

    network: Any
    setting: Any


def as_objects(text: Callable[[], str], application: Application) -> JuliaModel:
    runtime.juliacall_main()  # first, since it may fail, and since juliacall may start Julia
    return JuliaModel(*runtime.to_juliacall(open_model(text(), application)))


def text_of_objects(network: Any, setting: Any) -> str:
    return model_text(runtime.from_juliacall((network, setting)))


def open_model(text: str, application: Application) -> runtime.Handle:
    """The network and the setting of a model's file, with the application's extensions."""
    held = [construction(one.extension, one.kind) for one in attachments(application)]
    return runtime.Handle("open_model", encode([text, held]))


def model_text(pair: runtime.Handle) -> str:
    return str(ask("describe_model", owner=pair))
