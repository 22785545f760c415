"""From pixels to codes, and the two kinds of block that store and search them."""
