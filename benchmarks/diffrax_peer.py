"""The thesis's computation in JAX and diffrax, compiled, in double precision.

It integrates dx/dt = W'(g x) + A λ from empty, then solves (Aβ)' exp(diag(g) W t) 1 = 0.05 by
Newton's method and differentiates that root implicitly. Forward mode suits three parameters.
"""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import expm

jax.config.update("jax_enable_x64", True)

_PHASES = 3
_NEWTON_STEPS = 3


def compile_peer(
    description: dict[str, Any], prices: dict[str, float], horizon: float
) -> Callable[[dict[str, float]], np.ndarray]:
    frontend, backend = (description["services"][name] for name in ("frontend", "backend"))
    before, _, after = frontend["endpoints"][""]["steps"]
    inflow = frontend["endpoints"][""]["rate"]
    replicas = [frontend["replicas"]["frontend"], *(backend["replicas"][name] for name in prices)]
    cores, smoothing = (jnp.array([r[key] for r in replicas]) for key in ("cores", "smoothing"))

    # Classes in path order, each with its queue: 0 the frontend, 1 to 3 the backends, -1 a link.
    classes = [(before["work"], 0)]
    for queue, (name, link) in enumerate(zip(prices, description["links"], strict=True), 1):
        work = backend["endpoints"][""]["steps"][0]["by_replica"][name]
        classes += [(link["delay"], -1), (work, queue), (link["delay"], -1)]
    classes.append((after["work"], 0))
    rates = np.concatenate([time["rates"] for time, _ in classes])
    queues = np.repeat([queue for _, queue in classes], _PHASES)
    member = (queues == np.arange(len(replicas))[:, None]).astype(float)

    size, firsts = len(rates), _PHASES * (1 + 3 * np.arange(len(prices)))
    onward = np.eye(size, k=1)
    onward[_PHASES - 1] = onward[firsts + 3 * _PHASES - 1] = 0
    onward[firsts + 3 * _PHASES - 1, size - _PHASES] = 1
    entry, rejoins = np.eye(size)[[0, size - _PHASES]]
    follows, returning = np.append(0, onward.diagonal(1)) * (1 - rejoins), onward[:, size - _PHASES]

    def share(x: jax.Array) -> jax.Array:
        crowding = jnp.maximum((member * x).sum(axis=1), 1e-30) / cores
        return jnp.append((1 + crowding**smoothing) ** (-1 / smoothing), 1)[queues]

    def slope(_t: jax.Array, x: jax.Array, split: jax.Array) -> jax.Array:
        # W is nearly bidiagonal, and using that is faster than a product with the matrix.
        leaving = rates * share(x) * x
        arriving = follows * jnp.roll(leaving, 1) + split * leaving[_PHASES - 1]
        return arriving + rejoins * (returning * leaving).sum() + inflow * entry - leaving

    def figures(weights: jax.Array) -> jax.Array:
        routing = jnp.asarray(onward).at[_PHASES - 1, firsts].set(weights / weights.sum())
        moves = rates[:, None] * (routing - jnp.eye(size))
        x = diffrax.diffeqsolve(
            diffrax.ODETerm(slope),
            diffrax.Tsit5(),
            0.0,
            horizon,
            None,
            jnp.zeros(size),
            args=routing[_PHASES - 1],
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-8),
            adjoint=diffrax.ForwardMode(),
        ).ys[0]
        generator = share(x)[:, None] * moves

        def newton(t: jax.Array, g: jax.Array) -> jax.Array:
            state = expm(g * t)[0]
            hazard = jax.lax.stop_gradient(-(state @ g).sum() / state.sum())
            return t + jnp.log(state.sum() / 0.05) / hazard

        p95 = 1.8 * x.sum() / inflow
        for _ in range(_NEWTON_STEPS):
            p95 = newton(jax.lax.stop_gradient(p95), jax.lax.stop_gradient(generator))
        cost = jnp.array([0, *prices.values()]) @ (member @ x)
        return jnp.array([cost, newton(jax.lax.stop_gradient(p95), generator)])

    @jax.jit
    def with_gradient(weights: jax.Array) -> jax.Array:
        slopes, values = jax.jacfwd(lambda w: (figures(w),) * 2, has_aux=True)(weights)
        # From derivatives by a weight to those by a share whose siblings give way.
        return jnp.concatenate([values, (slopes / (1 - weights)).ravel()])

    return lambda weights: np.asarray(with_gradient(np.array(list(weights.values()))))
