from cloudrudder.cli import options
from cloudrudder.cli.output import print_json, warn
from cloudrudder.cli.tables import print_prediction


@options.with_reading_flags
def predict(
    source: options.Source,
    rate: options.Rate = None,
    weight: options.Weight = None,
    replicas: options.Replicas = None,
    method: options.Method = "auto",
    *,
    reading: options.Reading,
    as_json: options.Json = False,
) -> None:
    """Predict latency and utilisation at another rate, with other weights or replicas."""
    weights = options.pairs(weight, "--weight", "b1=0.3")
    counts = options.pairs(replicas, "--replicas", "backend=3")
    model = reading.model(source)
    prediction = model.predict(rate, weights, replicas=counts, method=method)
    if as_json:
        print_json(prediction)
    else:
        print_prediction(prediction)
    warn(prediction.warnings)
