"""The look that all figures share. Importing this imports matplotlib."""

from cloudrudder.plots.style import COLORS, style

__all__ = ["COLORS", "style"]
