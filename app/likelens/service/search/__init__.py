"""Searching: terms become vectors, the vectors become one, and the store ranks by it."""
