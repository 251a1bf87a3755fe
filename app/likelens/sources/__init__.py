"""Reads directories, buckets, URLs and uploads, and syncs them into a collection."""
