from typing import Annotated

import typer

from cloudrudder.cli import options
from cloudrudder.cli.output import print_json, warn
from cloudrudder.cli.tables import print_prediction


def predict(
    source: options.Source,
    rate: options.Rate = None,
    weight: Annotated[
        options.Texts, typer.Option(metavar="NAME=W", help="The weight of a pool or replica.")
    ] = None,
    method: options.Method = "auto",
    field: options.Field = None,
    group: options.Group = None,
    cores: options.Cores = None,
    entry: options.Entry = None,
    exclude: options.Exclude = None,
    sample_rate: options.SampleRate = None,
    as_json: options.Json = False,
) -> None:
    """Predict latency and utilisation at another rate or with other weights."""
    weights = options.pairs(weight, "--weight", "b1=0.3")
    model = options.Reading(field, group, cores, entry, exclude, sample_rate).model(source)
    prediction = model.predict(rate, weights, method=method)
    if as_json:
        print_json(prediction)
    else:
        print_prediction(prediction)
    warn(prediction.warnings)
