"""Storing items: those sent in a request, those of a job, and those that were embedded elsewhere."""
