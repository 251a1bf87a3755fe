"""The stored format. Its version is the number of migrations applied. A released migration never changes."""

import sqlite3

from likelens.common.text import composed
from likelens.errors import Conflict
from likelens.store.tables.field_names import FieldNameAggregate
from likelens.store.tables.format_3 import migrate_sync_records
from likelens.store.tables.item_rows import tokens_of_row
from likelens.store.tables.sql import readable

APPLICATION_ID = 0x4C4B4C53  # "LKLS"

MIGRATIONS = [
    """
    CREATE TABLE collections (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        index_kind TEXT NOT NULL,
        scratch INTEGER NOT NULL,
        image_space INTEGER,
        text_space INTEGER,
        history TEXT NOT NULL DEFAULT '[]',
        version INTEGER NOT NULL DEFAULT 0,
        count INTEGER NOT NULL DEFAULT 0
    ) STRICT;

    CREATE TABLE spaces (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        name TEXT NOT NULL,
        model_name TEXT NOT NULL,
        model TEXT,
        dimension INTEGER,
        parent INTEGER,
        weights TEXT,
        build TEXT,
        checked INTEGER NOT NULL DEFAULT 0,
        calibrate_at INTEGER NOT NULL,
        setbacks INTEGER NOT NULL DEFAULT 0,
        count INTEGER NOT NULL DEFAULT 0,
        index_token TEXT,
        UNIQUE (collection, name)
    ) STRICT;

    CREATE TABLE items (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        id TEXT NOT NULL,
        label TEXT,
        content TEXT NOT NULL,
        stamp TEXT,
        source TEXT,
        metadata TEXT NOT NULL
    ) STRICT;
    CREATE UNIQUE INDEX items_by_id ON items (collection, id);
    CREATE INDEX items_in_order ON items (collection, key);
    CREATE INDEX items_by_content ON items (content, collection);
    CREATE INDEX items_by_source ON items (collection, source, key) WHERE source IS NOT NULL;

    CREATE TABLE images (
        content TEXT PRIMARY KEY,
        taken TEXT,
        width INTEGER NOT NULL,
        height INTEGER NOT NULL,
        file_bytes INTEGER NOT NULL,
        data BLOB NOT NULL
    ) STRICT;

    CREATE TABLE not_duplicates (
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        content TEXT NOT NULL,
        decision TEXT NOT NULL,
        PRIMARY KEY (collection, content, decision)
    ) STRICT;

    CREATE TABLE vectors (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        space INTEGER NOT NULL REFERENCES spaces ON DELETE CASCADE,
        item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE,
        build TEXT,
        vector BLOB NOT NULL
    ) STRICT;
    CREATE UNIQUE INDEX vectors_by_item ON vectors (item, space);
    CREATE INDEX vectors_in_order ON vectors (space, seq, item);
    CREATE INDEX vectors_encoded ON vectors (space, seq, item, build) WHERE build IS NOT NULL;

    CREATE TRIGGER item_added AFTER INSERT ON items
        BEGIN UPDATE collections SET count = count + 1 WHERE key = new.collection; END;
    CREATE TRIGGER item_removed AFTER DELETE ON items
        BEGIN UPDATE collections SET count = count - 1 WHERE key = old.collection; END;
    CREATE TRIGGER vector_added AFTER INSERT ON vectors
        BEGIN UPDATE spaces SET count = count + 1 WHERE key = new.space; END;
    CREATE TRIGGER vector_removed AFTER DELETE ON vectors
        BEGIN UPDATE spaces SET count = count - 1 WHERE key = old.space; END;

    CREATE TABLE blobs (
        space INTEGER NOT NULL REFERENCES spaces ON DELETE CASCADE,
        name TEXT NOT NULL,
        start INTEGER NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (space, name, start)
    ) STRICT;

    CREATE TABLE sources (
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        name TEXT NOT NULL,
        location TEXT NOT NULL,
        PRIMARY KEY (collection, name)
    ) STRICT;

    CREATE TABLE jobs (
        id TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        collection TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'queued',
        done INTEGER NOT NULL DEFAULT 0,
        total INTEGER NOT NULL DEFAULT 0,
        created REAL NOT NULL,
        owner INTEGER NOT NULL,
        error TEXT,
        result TEXT,
        request TEXT NOT NULL
    ) STRICT;

    CREATE TABLE job_failures (
        job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
        position INTEGER NOT NULL,
        id TEXT,
        code TEXT NOT NULL,
        message TEXT NOT NULL,
        PRIMARY KEY (job, position)
    ) STRICT;
    """,
    """
    -- Ids and labels take Unicode's composed form. An id that would then equal another gets a number.
    UPDATE items SET label = composed(label) WHERE label <> composed(label);
    UPDATE items SET id = composed(id) || CASE
        WHEN key = firsts.first_key AND NOT EXISTS (
            SELECT 1 FROM items other WHERE other.collection = items.collection AND other.id = firsts.name
        ) THEN '' ELSE ' (' || key || ')' END
    FROM (
        SELECT collection AS owner, composed(id) AS name, min(key) AS first_key
        FROM items WHERE id <> composed(id) GROUP BY 1, 2
    ) firsts WHERE id <> composed(id) AND collection = firsts.owner AND composed(id) = firsts.name;
    UPDATE items SET source = composed(source) WHERE source <> composed(source);
    UPDATE sources SET name = composed(name) WHERE name <> composed(name) AND NOT EXISTS (
        SELECT 1 FROM sources other WHERE other.collection = sources.collection AND other.name = composed(sources.name)
    );

    -- Only originals that were not JPEGs have a row. Of earlier ones, a file's name is all that is known.
    CREATE TABLE image_formats (
        content TEXT PRIMARY KEY REFERENCES images ON DELETE CASCADE,
        format TEXT NOT NULL
    ) STRICT;
    WITH endings (ending, format) AS (VALUES
        ('.heic', 'HEIF'), ('.heif', 'HEIF'), ('.tif', 'TIFF'), ('.tiff', 'TIFF'), ('.png', 'PNG'), ('.bmp', 'BMP'),
        ('.avif', 'AVIF'), ('.webp', 'WEBP'), ('.gif', 'GIF')
    ) INSERT INTO image_formats SELECT content, min(format) FROM items JOIN images USING (content)
    JOIN endings ON lower(id) LIKE '%' || ending GROUP BY content;

    CREATE TABLE synced (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        id TEXT NOT NULL,
        source TEXT,
        origin TEXT,
        content TEXT NOT NULL,
        stamp TEXT,
        deleted INTEGER NOT NULL DEFAULT 0,
        absent INTEGER NOT NULL DEFAULT 0,
        said TEXT NOT NULL
    ) STRICT;

    CREATE TABLE metadata_columns (
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        name TEXT NOT NULL,
        type TEXT,
        predates_records INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (collection, name)
    ) STRICT;

    -- Any image may have come from a source. Where none of a source's items has a label, it gave none.
    INSERT INTO synced (collection, id, source, content, stamp, said)
    SELECT collection, id, source, content, stamp, CASE count(label) OVER (PARTITION BY collection, source)
        WHEN 0 THEN '{"unrecorded":true,"label":null}' ELSE '{"unrecorded":true}'
    END FROM items WHERE content NOT LIKE 'vector:%' ORDER BY key;
    CREATE UNIQUE INDEX synced_by_id ON synced (collection, id);
    CREATE INDEX synced_by_source ON synced (collection, source, key);
    CREATE INDEX synced_by_origin ON synced (collection, origin) WHERE origin IS NOT NULL;
    CREATE INDEX synced_by_content ON synced (collection, content) WHERE origin IS NOT NULL;

    -- Each key gets the type that most of its values have.
    INSERT INTO metadata_columns (collection, name, type, predates_records)
    SELECT collection, name, kind, 1 FROM (
        SELECT collection, name, kind,
            row_number() OVER (PARTITION BY collection, name ORDER BY count(kind) DESC, kind) AS place
        FROM (
            SELECT collection, cell.key AS name, CASE
                WHEN cell.type IN ('integer', 'real') THEN 'number'
                WHEN cell.type IN ('true', 'false') THEN 'boolean'
                WHEN cell.type = 'text' AND cell.value || 'T' GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]T*'
                    THEN 'date'
                WHEN cell.type = 'text' THEN 'text'
            END AS kind
            FROM items, json_each(metadata) cell WHERE content NOT LIKE 'vector:%'
        ) GROUP BY collection, name, kind
    ) WHERE place = 1;

    -- A folder's file lies where its source is. Its changed stamp has the next sync read its caption and keywords.
    ALTER TABLE sources ADD COLUMN synced_at REAL;
    ALTER TABLE items ADD COLUMN original TEXT;
    UPDATE items SET original = substr(location, instr(location, ':') + 1) || substr(id, length(name) + 1)
    FROM sources WHERE sources.collection = items.collection AND name = source AND stamp IS NOT NULL;
    UPDATE synced SET stamp = stamp || ':unread' WHERE source IS NOT NULL;

    ALTER TABLE items ADD COLUMN words TEXT NOT NULL DEFAULT '';
    UPDATE items SET words = tokens(collection, id, label, metadata);
    CREATE VIRTUAL TABLE item_words USING fts5 (
        words, content = items, content_rowid = key, tokenize = ascii, detail = none, columnsize = 0
    );
    INSERT INTO item_words (item_words) VALUES ('rebuild');
    CREATE TRIGGER words_added AFTER INSERT ON items
        BEGIN INSERT INTO item_words (rowid, words) VALUES (new.key, new.words); END;
    CREATE TRIGGER words_removed AFTER DELETE ON items
        BEGIN INSERT INTO item_words (item_words, rowid, words) VALUES ('delete', old.key, old.words); END;
    CREATE TRIGGER words_changed AFTER UPDATE OF words ON items WHEN new.words <> old.words BEGIN
        INSERT INTO item_words (item_words, rowid, words) VALUES ('delete', old.key, old.words);
        INSERT INTO item_words (rowid, words) VALUES (new.key, new.words);
    END;

    ALTER TABLE collections ADD COLUMN keep_queries INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE examples (
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        kind TEXT NOT NULL,
        id TEXT NOT NULL,
        label TEXT,
        space INTEGER NOT NULL,
        created REAL NOT NULL,
        packed BLOB NOT NULL,
        image BLOB,
        PRIMARY KEY (collection, kind, id)
    ) STRICT;

    -- An item has several vectors in a space of regions. Each one's part is its box and its number.
    ALTER TABLE vectors ADD COLUMN part INTEGER NOT NULL DEFAULT 0;
    DROP INDEX vectors_by_item;
    CREATE UNIQUE INDEX vectors_by_item ON vectors (item, space, part);

    -- int8 may have been turned down as slow where it now is fast.
    UPDATE spaces SET calibrate_at = 256 WHERE build IS NULL AND setbacks = 0;
    """,
    """
    -- A listing is one manifest or, with an empty `manifest`, the files of a directory.
    CREATE TABLE listings (
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        source TEXT NOT NULL,
        manifest TEXT NOT NULL,
        snapshot_time INTEGER NOT NULL DEFAULT 0,
        write_count INTEGER NOT NULL DEFAULT 0,
        state TEXT NOT NULL,
        PRIMARY KEY (collection, source, manifest)
    ) STRICT;

    CREATE TABLE pruned_items (
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        id TEXT NOT NULL,
        source TEXT,
        content TEXT NOT NULL,
        pruned_at REAL NOT NULL,
        edits TEXT NOT NULL,
        image BLOB,
        PRIMARY KEY (collection, id)
    ) STRICT;
    CREATE INDEX pruned_items_by_content ON pruned_items (collection, content);
    CREATE INDEX pruned_items_by_time ON pruned_items (pruned_at);

    CREATE TABLE api_keys (
        id TEXT PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        created REAL NOT NULL,
        definition TEXT NOT NULL
    ) STRICT;

    -- All but the cipher key are JSON. Null means that neither a user nor a feed has set the column.
    ALTER TABLE collections ADD COLUMN private_fields TEXT;
    ALTER TABLE collections ADD COLUMN public_filter TEXT;
    ALTER TABLE collections ADD COLUMN feed_defaults TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE collections ADD COLUMN field_names TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE collections ADD COLUMN cursor_cipher_key TEXT NOT NULL DEFAULT '';
    UPDATE collections SET cursor_cipher_key = hex(randomblob(16));

    -- Each field's links and whole names get tokens of their own.
    UPDATE items SET words = tokens(collection, id, label, metadata);
    UPDATE collections SET field_names = coalesce(
        (SELECT field_names(metadata) FROM items WHERE collection = collections.key), '{}'
    );

    -- A feed is known by a column that only shops have, or by ids that start with their product's label.
    CREATE TEMP TABLE feed_columns AS SELECT collection, name, replace(replace(name, 'g:', ''), '_', ' ') AS spaced
    FROM metadata_columns WHERE collection IN (
        SELECT key FROM collections WHERE EXISTS (
            SELECT 1 FROM synced WHERE collection = collections.key AND said LIKE '%"listed":%'
        ) AND (EXISTS (
            SELECT 1 FROM metadata_columns WHERE collection = collections.key AND name IN (
                'cost per item', 'image position', 'option1 name', 'variant grams', 'regular price', 'purchase note'
            )
        ) OR EXISTS (
            SELECT 1 FROM items WHERE collection = collections.key AND source IS NULL
                AND substr(id, 1, length(label) + 1) = label || '/'
        ))
    );
    UPDATE collections SET private_fields = (
        SELECT json_group_array(name ORDER BY name) FROM feed_columns WHERE collection = collections.key AND (
            ' ' || spaced || ' ' LIKE '% cost %' OR spaced LIKE '%custom label%' OR spaced LIKE '%adwords %'
            OR spaced LIKE 'download %' OR spaced LIKE 'meta: %'
            OR spaced IN ('purchase note', 'auto pricing min price')
        ) HAVING count(*) > 0
    );
    WITH tests (name, test) AS (VALUES
        ('status', '{"$nin":["draft","Draft","archived","Archived","unlisted","Unlisted"]}'),
        ('published', '{"$nin":[false,0,-1,2,"false","FALSE","0","-1","2"]}'),
        ('published on online store', '{"$nin":[false,"false","FALSE"]}'),
        ('visibility in catalog', '{"$ne":"hidden"}')
    ) UPDATE collections SET public_filter = (
        SELECT json_group_object(name, json(test) ORDER BY name) FROM feed_columns JOIN tests USING (name)
        WHERE collection = collections.key HAVING count(*) > 0
    );
    UPDATE collections SET feed_defaults = '{"private_fields":' || coalesce(private_fields, '[]')
        || ',"public_filter":' || coalesce(public_filter, '{}') || '}'
    WHERE key IN (SELECT collection FROM feed_columns);
    DROP TABLE feed_columns;
    """,
]


def format_version(connection: sqlite3.Connection) -> int:
    """0 for an empty file. Raises for a file that this release must not touch."""
    [(version,)] = connection.execute("PRAGMA user_version")
    [(application,)] = connection.execute("PRAGMA application_id")
    if application != APPLICATION_ID and connection.execute("SELECT 1 FROM sqlite_schema").fetchall():
        raise Conflict("foreign_database", "This SQLite file was not written by likelens.")
    return readable(version, len(MIGRATIONS))


def migrate(connection: sqlite3.Connection) -> None:
    connection.create_function("composed", 1, lambda text: text and composed(text), deterministic=True)
    connection.create_function("tokens", 4, tokens_of_row, deterministic=True)
    connection.create_aggregate("field_names", 1, FieldNameAggregate)  # type: ignore[arg-type]
    for version in range(format_version(connection), len(MIGRATIONS)):
        connection.executescript(
            f"BEGIN IMMEDIATE; {MIGRATIONS[version]}"
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version + 1};"
        )
        if version + 1 == 3:
            migrate_sync_records(lambda statement, *values: connection.execute(statement, values).fetchall())
        connection.execute("COMMIT")
