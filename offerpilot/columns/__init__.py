"""A table as named columns, whose cells are read as numbers, labels or times."""
