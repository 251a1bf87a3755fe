"""Measuring a collection: the recall of its index, and the quality of its results."""
