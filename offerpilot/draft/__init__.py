"""A first campaign file, drafted from a log's columns."""
