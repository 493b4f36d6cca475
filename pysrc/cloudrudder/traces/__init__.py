"""One reader per format, all giving one span table, and what that table says about requests."""
