"""The Python client. It loads neither torch nor FAISS."""

from likelens.client.client import Client

__all__ = ["Client"]
