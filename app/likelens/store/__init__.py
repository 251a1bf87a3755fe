"""Where items and vectors live. The service sees only the Store protocol."""
