"""Finding duplicates: vectors propose pairs, and pixels decide."""
