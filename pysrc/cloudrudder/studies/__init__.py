"""Published results, rerun. A study is a module with `Settings`, `EFFORTS` and `run`."""
