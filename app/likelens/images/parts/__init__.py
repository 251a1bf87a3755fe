"""Finding the parts of a picture, from its tokens and its edges."""
