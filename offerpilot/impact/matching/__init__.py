"""Treatment that members chose for themselves."""
