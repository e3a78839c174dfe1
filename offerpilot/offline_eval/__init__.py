"""Replay, estimators, simulation, reports and the sidecar."""
