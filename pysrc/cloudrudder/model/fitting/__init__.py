"""From a span table to a model."""
