"""Processes: the server, its supervisor and its embedded Redis."""
