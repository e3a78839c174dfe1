"""Units followed over time, some of which were treated."""
