import psycopg


def query(url, statements):
    """The rows of the first statement, if it has any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statements)
        return cursor.fetchall() if cursor.description else None
