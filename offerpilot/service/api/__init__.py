"""The HTTP surface: routes, bodies, metrics and pages."""
