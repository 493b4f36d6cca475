"""A table of predictions over a grid of settings."""

from collections.abc import Mapping
from dataclasses import asdict
from itertools import product
from math import nan
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cloudrudder.model.predictor import Predictor
from cloudrudder.model.setting import resolve_rate, resolve_shares
from cloudrudder.traces.latency import Latency

if TYPE_CHECKING:
    import pandas as pd


def sweep_table(
    predictor: Predictor,
    rate: ArrayLike | None,
    weights: Mapping[str, ArrayLike],
    prices: dict[int, float] | None,
) -> "pd.DataFrame":
    import pandas as pd

    application, rows = predictor.application, []
    axes = [
        np.atleast_1d(np.array(values, object)).tolist() for values in (rate, *weights.values())
    ]
    for one_rate, *values in product(*axes):
        chosen = dict(zip(weights, values, strict=True))
        shares = resolve_shares(application, chosen)
        prediction = predictor.predict(resolve_rate(application, one_rate), shares, interval=False)
        replicas = list(prediction.replicas.values())
        row = {"rate": prediction.rate} | {
            f"weight.{name}": value for name, value in chosen.items()
        }
        row |= {"stable": prediction.stable} | asdict(
            prediction.latency or Latency(nan, nan, nan, nan)
        )
        if prices is not None:
            cost = sum(price * replicas[i].in_flight for i, price in prices.items())
            row["cost"] = cost if prediction.stable else nan
        for name, replica in prediction.replicas.items():
            row[f"utilization.{name}"], row[f"in_flight.{name}"] = (
                replica.utilization,
                replica.in_flight,
            )
        rows.append(row)
    return pd.DataFrame(rows)
