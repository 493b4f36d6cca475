"""The default inputs that Python shares with Julia's environments."""

import tomllib

from cloudrudder.runtime.package import ENVIRONMENTS, source_folder

DEFAULTS = tomllib.loads((source_folder(ENVIRONMENTS) / "src/defaults.toml").read_text("utf-8"))
