"""Decides from the pixels whether one picture is a copy of another. Start at `comparison`."""
