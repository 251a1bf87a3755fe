"""API keys, and the part of the service and the store that each key may use."""
