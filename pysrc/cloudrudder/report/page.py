"""Writes a page. `templates/` has its words, its look and its one script."""

import base64
import hashlib
import os
import warnings
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib.style
from markupsafe import Markup

from cloudrudder.display import printable
from cloudrudder.documents import REPORT
from cloudrudder.plots import COLORS
from cloudrudder.text import as_escaped_bytes, as_text


def write_page(
    path: str | os.PathLike[str],
    template: str,
    contents: Callable[[], dict[str, Any]],
    *,
    force: bool = False,
) -> None:
    # The file is opened first, so that a wrong path is found before the simulations.
    with (
        REPORT.writing(path, force=force) as file,
        matplotlib.style.context("default"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        page = _template(template).render(contents())
        file.write(as_escaped_bytes(page))


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cloudrudder.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = "{:.1%}".format
    script = as_text((files("cloudrudder.report") / "templates/copy.js").read_bytes())
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(
        name, globals={"script": Markup(script), "script_digest": digest, "colors": COLORS}
    )
