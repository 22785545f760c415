"""Labels: reading and writing them, and suggesting them for new pictures."""
