"""Random applications and a simulator for them. Nothing here shares code with the product."""
