"""Files of items with their vectors: JSON Lines, Parquet and npz. They are read and written a part at a time."""

from likelens.sources.vector_files.files import VectorFile, is_binary_vector_file, is_vector_file, writer_for

__all__ = ["VectorFile", "is_binary_vector_file", "is_vector_file", "writer_for"]
