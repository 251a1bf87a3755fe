"""Small pieces that every layer uses, and that know nothing of images or search."""
