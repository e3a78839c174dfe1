"""Uplift models: who responds to a treatment."""
