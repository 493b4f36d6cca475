"""What metrics add to a fit, and a fit from metrics alone. `fit.py` reads top to bottom."""
