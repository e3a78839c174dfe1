"""Treatment given at a threshold."""
