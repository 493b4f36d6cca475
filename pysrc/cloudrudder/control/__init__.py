"""The online loop: watch, refit, take one bounded step."""
