"""From images and phrases to the vectors of a space."""
