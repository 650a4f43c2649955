"""Real nodes and real clients under seeded faults. `broker/chaos/run` starts it."""
