"""Finds workers, connections and locks, and the time that was spent waiting for them."""
