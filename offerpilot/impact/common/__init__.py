"""What the methods share: reading columns, inference and the result."""
