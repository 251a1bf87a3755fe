"""One use of each feature through each interface, for `interfaces` to time."""
