"""The losses. Their public import path is `likelens.learning.losses`."""
