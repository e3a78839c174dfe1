"""Thompson Sampling and the constraint layers. No I/O: the service, the replay and the simulator share it."""
