"""Who enters each scenario of `envs/scenarios.py`, how they are tuned, and how they are ranked."""
