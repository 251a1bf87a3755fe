"""A collection's spaces: training new ones, filling them, and switching between them."""
