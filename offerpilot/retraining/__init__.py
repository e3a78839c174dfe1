"""Retraining behind a gate: fit challengers, judge them against the live model, publish, and watch."""
