"""Costs, limits and the search for weights and replica counts."""
