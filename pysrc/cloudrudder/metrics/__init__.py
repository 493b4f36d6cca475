"""What Prometheus knows of workloads and their requests. `reading.py` is the way in."""
