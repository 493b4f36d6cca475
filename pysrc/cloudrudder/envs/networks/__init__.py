"""What the network systems read: topologies, bandwidth traces, videos and flow sizes."""
