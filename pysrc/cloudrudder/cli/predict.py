from cloudrudder.cli import options
from cloudrudder.cli.output import print_json, warn
from cloudrudder.cli.reading import Reading
from cloudrudder.cli.tables import print_blocks
from cloudrudder.cli.what_if import WhatIf
from cloudrudder.model.predict.prediction import prediction_blocks


def predict(
    source: options.Source,
    what_if: WhatIf,
    weight: options.Weight = None,
    method: options.Method = "auto",
    *,
    reading: Reading,
    as_json: options.Json = False,
) -> None:
    weights = options.pairs(weight, "--weight", "b1=0.3")
    changes = what_if.keywords()
    model = reading.model(source)
    prediction = model.predict(weights=weights, method=method, **changes)
    if as_json:
        print_json(prediction)
    else:
        print_blocks(prediction_blocks(prediction, "predicted"))
    warn(prediction.warnings)
