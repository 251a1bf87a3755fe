"""The advisory locks by which replicas keep out of each other's way. They hold within one database."""

OURS = 0x4C4B4C53  # "LKLS"
WRITING = f"{OURS}, 1"
INDEXING = f"{OURS}, 2"
# Each replica holds the lock whose single 64-bit key is its own number.
HELD_BY_REPLICAS = """
    SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks JOIN pg_database ON pg_database.oid = database
    WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ShareLock' AND datname = current_database()
"""
