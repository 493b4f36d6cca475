"""Costs, limits and the search for weights."""
