"""Turns images and phrases into vectors. Modules that import torch run only in child processes."""
