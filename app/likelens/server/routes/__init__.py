"""One module for each group of routes. They hold no logic of their own."""
