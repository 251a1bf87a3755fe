"""The default store. SQLite holds all the data, and the FAISS indexes can be rebuilt from it."""
