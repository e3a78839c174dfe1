"""The sidecar: moves the event stream into the archive, and evaluates the archive on a schedule."""
