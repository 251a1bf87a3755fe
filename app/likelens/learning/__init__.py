"""The public import path of the losses, `likelens.learning.losses`."""
