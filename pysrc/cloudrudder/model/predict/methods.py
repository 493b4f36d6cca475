"""Which method honours a model's extensions."""

from cloudrudder.errors import InputError, listing, option, unknown_name
from cloudrudder.model.application.extensions import attachments
from cloudrudder.model.fitted.estimate import Estimate

METHODS = ("auto", "fluid", "thesis")
_CORRECTION = "the learned correction"


def _only_in(estimate: Estimate) -> tuple[str, str]:
    """The names of what acts in the fluid model only, and in the simulator only."""
    held = attachments(estimate.application)
    terms, rules = (
        list(dict.fromkeys(one.extension.name for one in held if one.kind == kind))
        for kind in ("Term", "DispatchRule")
    )
    return listing([*terms, _CORRECTION] if estimate.correction else terms), listing(rules)


def choose_method(estimate: Estimate, method: str) -> tuple[str, str]:
    """`simulation`, `fluid` or `thesis`, and a sentence on why if an extension decided it."""
    if method not in METHODS:
        raise unknown_name(option("method"), "method", method, METHODS)
    fluid_only, simulator_only = _only_in(estimate)
    if fluid_only and simulator_only:
        raise InputError(
            f"No method honours this model: only the fluid model knows {fluid_only}, and only the "
            f"simulator knows {simulator_only}. Take one of them away."
        )
    if method != "auto":
        require_fluid(estimate, option("method", method), f"Leave out {option('method')}.")
        if method == "thesis" and estimate.correction:
            raise InputError(
                f"{option('method', 'thesis')} would ignore {_CORRECTION}. Leave out "
                f"{option('method')}."
            )
        return method, ""
    if fluid_only:
        return "fluid", f"The fluid model was used, as only it knows {fluid_only}."
    if simulator_only:
        return "simulation", f"The simulator was used, as only it knows {simulator_only}."
    return "simulation", ""


def require_fluid(
    estimate: Estimate, what: str, cure: str = "Use predict or simulate, or take that away."
) -> None:
    if simulator_only := _only_in(estimate)[1]:
        raise InputError(
            f"{what} uses the fluid model, but only the simulator knows {simulator_only}. {cure}"
        )


def require_simulator(estimate: Estimate) -> None:
    if fluid_only := _only_in(estimate)[0]:
        without = "correct=False" if estimate.correction else "terms=..."
        raise InputError(
            f"A simulation would ignore {fluid_only}, which only the fluid model knows. Use "
            f"predict or trajectory, or take it away with Model.replace({without})."
        )
