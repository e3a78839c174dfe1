"""Randomised tests: planning them, and reading them."""
