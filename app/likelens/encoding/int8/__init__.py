"""Makes int8 builds of a converted tower, and runs them in the form that suits the processor."""

INT8 = "int8-2"
"""Starts the name of every build that this package makes. Format 1's builds cannot run as convolutions."""


def is_made_here(build: str) -> bool:
    """The random digits in a name of format 1 can start with the same number."""
    return build.split("-")[:2] == INT8.split("-")
