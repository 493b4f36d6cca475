"""The testbed's child processes.

They run as `python -m programs.NAME` and import nothing else of cloudrudder, which would triple
their time to start. Each ends when its standard input does, and so never outlives its parent.
`web` and `api` are gunicorn servers, for which `tether` sees to that.
"""
