from typing import Annotated

import typer

import cloudrudder as cr
from cloudrudder.cli import options
from cloudrudder.cli.options import Texts, flag, output_flag, switch
from cloudrudder.cli.output import print_json, say_written
from cloudrudder.cli.tables import print_table
from cloudrudder.studies.claims import as_table
from cloudrudder.studies.reproduce import STUDIES


def reproduce(
    study: Annotated[
        str | None, typer.Argument(metavar="[STUDY]", help="Leave it out for the list.")
    ] = None,
    quick: Annotated[bool, switch("--quick", "At most a minute.")] = False,
    full: Annotated[bool, switch("--full", "What the published set-up needs.")] = False,
    data: Annotated[str | None, flag("DIR", "Real data, for the claims that need it.")] = None,
    settings: Annotated[Texts, flag("KEY=VALUE", "Change a setting of the study.", "--set")] = None,
    output: Annotated[
        str | None, output_flag("DIR", "For the plots and the table. [default: reproduced/STUDY]")
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    if study is None:
        if as_json:
            print_json({"studies": STUDIES})
        else:
            print_table(["study", "reproduces"], STUDIES.items(), names=2)
        return
    changes = options.pairs(settings, "--set", "runs=3")
    result = cr.reproduce(
        study, quick=quick, full=full, data=data, set=changes, output=output, force=force
    )
    if as_json:
        print_json(result)
    else:
        headings, *rows = as_table(result.claims)
        print_table([heading.lower() for heading in headings], rows, names=len(headings))
        say_written(result.files)
