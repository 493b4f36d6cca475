from cloudrudder.cli import options
from cloudrudder.cli.output import print_json, warn
from cloudrudder.cli.reading import Reading
from cloudrudder.cli.report import write_report
from cloudrudder.cli.tables import print_blocks
from cloudrudder.cli.what_if import WhatIf
from cloudrudder.model.predict.prediction import prediction_blocks


def predict(
    source: options.Source,
    what_if: WhatIf,
    weight: options.Weight = None,
    method: options.Method = "auto",
    *,
    report: options.Report = None,
    reading: Reading,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    weights = options.pairs(weight, "--weight", "b1=0.3")
    changes = what_if.keywords()
    options.check_report(report, source, force=force)
    model = reading.model(source)
    prediction = model.predict(weights=weights, method=method, **changes)
    if as_json:
        print_json(prediction)
    else:
        print_blocks(prediction_blocks(prediction, "predicted"))
    write_report(prediction, report, force=force)
    warn(prediction.warnings)
