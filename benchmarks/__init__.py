"""Timings, against a peer where there is one. Run `python -m benchmarks` from the checkout."""
