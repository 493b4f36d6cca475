"""Jaeger and Tempo, read by their URL."""
