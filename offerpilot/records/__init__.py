"""One session or one member, wherever their records are: `explain` and `forget`."""
