"""The service's own A/B test, read from its archive."""
