"""Thompson Sampling under constraints. No I/O: the service, the replay and the simulator share it."""
