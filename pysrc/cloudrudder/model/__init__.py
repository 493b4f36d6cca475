"""The service model: describe, fit, predict, save."""
