"""What the product does, apart from how it is reached and where data is kept."""
