"""Reduces sqlite3's connections and cursors: their databases, settings, temporary tables and open transaction.

Saved variables name the `make_` and `fill_` functions, so their names and arguments are part of the format.
"""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import sqlite3
from typing import Any

PRAGMAS = ("foreign_keys", "recursive_triggers", "busy_timeout", "synchronous", "cache_size", "query_only")
# Limit: The database whose open transaction is kept. All its rows are written again in each cell until it commits.
MAX_UNCOMMITTED = 64 << 20
# Limit: The values that a cursor has yet to give. They come back as the parameters of one query.
MAX_UNREAD = 32_000
PROBE = "sandboxrun_probe"


def reducer_for(kind: type, _context: Any) -> Any:
    if kind is sqlite3.Connection:
        return reduce_connection
    if kind is sqlite3.Cursor:
        return reduce_cursor
    if kind is sqlite3.Row:
        return lambda row, _: (make_row, (row.keys(), tuple(row)))
    return None


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def is_closed(connection: Any) -> bool:
    try:
        connection.cursor()
    except sqlite3.ProgrammingError as error:
        if "closed" not in str(error):
            raise
        return True
    return False


def reduce_connection(connection: Any, pickler: Any) -> Any:
    if is_closed(connection):
        return make_closed, ()
    state, omitted = pickler.context.once(connection, lambda: read_connection(connection, pickler.context))
    cause = "a function that was added to a connection cannot be read; add it again"
    pickler.group.omitted |= {f"{name}()": ["sqlite3 function", cause] for name in omitted}
    return make_connection, (state,), (connection.row_factory, connection.text_factory), None, None, fill_connection


def read_connection(connection: Any, context: Any) -> tuple[dict[str, Any], list[str]]:
    """This rolls an open transaction back, as the end of the process would."""
    # The statements below would abort a query whose rows are unread.
    for cursor in gc.get_referrers(connection):
        if type(cursor) is sqlite3.Cursor:
            with contextlib.suppress(Exception):
                unread_rows(cursor, context)

    factories = connection.row_factory, connection.text_factory
    connection.row_factory = None
    connection.text_factory = str
    try:
        return read_databases(connection), added_functions(connection)
    finally:
        connection.row_factory, connection.text_factory = factories


def read_databases(connection: Any) -> dict[str, Any]:
    state = {"isolation_level": connection.isolation_level, "autocommit": getattr(connection, "autocommit", None)}
    state["pragmas"] = {name: connection.execute(f"PRAGMA {name}").fetchone()[0] for name in PRAGMAS}

    paths = {name: path for _, name, path in connection.execute("PRAGMA database_list") if name != "temp"}
    # A database that was loaded into memory has a made-up name, and a file has its whole path.
    paths = {name: path if os.path.isabs(path) else "" for name, path in paths.items()}

    state["uncommitted"] = None
    if connection.in_transaction:
        state["uncommitted"] = {name: read_tables(connection, name) for name in [*paths, "temp"]}
        connection.execute("ROLLBACK")
        for name, tables in list(state["uncommitted"].items()):
            if tables == read_tables(connection, name):
                del state["uncommitted"][name]

    state["temp"] = read_tables(connection, "temp")
    state["databases"] = {name: path or image_of(connection, name) for name, path in paths.items()}

    connection.execute("PRAGMA query_only = 0")
    state["detect_types"] = detected_types(connection)
    state["is_read_only"] = is_read_only(paths["main"])
    return state


def image_of(connection: Any, name: str) -> bytes:
    is_empty = not connection.execute(f"PRAGMA {quoted(name)}.page_count").fetchone()[0]
    return b"" if is_empty else bytes(connection.serialize(name=name))


def is_read_only(path: str) -> bool:
    """sqlite3 does not say whether a database is read-only, but the flags of its open file do."""
    if not path:
        return False

    modes = []
    with contextlib.suppress(OSError):
        for descriptor in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/self/fd/{descriptor}") == path:
                    fcntl = __import__("fcntl")
                    modes.append(fcntl.fcntl(int(descriptor), fcntl.F_GETFL) & os.O_ACCMODE)
    return set(modes) == {os.O_RDONLY}


def detected_types(connection: Any) -> int:
    """A connection has no attribute for `detect_types`, so this tests which converters it applies."""
    sqlite3.register_converter(PROBE, lambda _: True)
    connection.execute("SAVEPOINT probe")
    try:
        connection.execute(f"CREATE TEMP TABLE {PROBE} (value {PROBE})")
        connection.execute(f"INSERT INTO {PROBE} VALUES (0)")
        declared, named = connection.execute(f'SELECT value, 0 AS "named [{PROBE}]" FROM {PROBE}').fetchall()[0]
    finally:
        connection.execute("ROLLBACK")
        del sqlite3.converters[PROBE.upper()]
    return int(declared * sqlite3.PARSE_DECLTYPES | named * sqlite3.PARSE_COLNAMES)


def added_functions(connection: Any) -> list[str]:
    queries = ("SELECT name FROM pragma_function_list WHERE NOT builtin", "SELECT name FROM pragma_collation_list")
    with contextlib.closing(sqlite3.connect(":memory:")) as new:
        added = [set(connection.execute(query)) - set(new.execute(query)) for query in queries]
    return sorted(name for names in added for (name,) in names)


def read_tables(connection: Any, database: str) -> list[tuple[str, str, str, list[str], list[Any]]]:
    """Gives the kind, name, SQL, columns and rows of each table, index, view and trigger."""
    prefix = quoted(database)
    pages = connection.execute(f"PRAGMA {prefix}.page_count").fetchone()[0]
    page_size = connection.execute(f"PRAGMA {prefix}.page_size").fetchone()[0]
    if pages * page_size > MAX_UNCOMMITTED:
        raise pickle.PicklingError("its open transaction or its temporary tables are too large; commit first")

    found = []
    order = "type != 'table', name = 'sqlite_sequence', rowid"
    query = f"SELECT +type, +name, +sql FROM {prefix}.sqlite_master WHERE sql NOT NULL ORDER BY {order}"
    for kind, name, sql in connection.execute(query).fetchall():
        if sql.startswith("CREATE VIRTUAL"):
            raise pickle.PicklingError("a virtual table is kept only in a committed database; commit first")
        if name.startswith("sqlite_stat"):
            continue

        columns, rows = read_rows(connection, prefix, name) if kind == "table" else ([], [])
        found.append((kind, name, sql, columns, rows))
    return found


def read_rows(connection: Any, prefix: str, table: str) -> tuple[list[str], list[Any]]:
    described = connection.execute(f"PRAGMA {prefix}.table_info({quoted(table)})")
    columns = [quoted(column[1]) for column in described]
    # This fails for a table that was made WITHOUT ROWID.
    with contextlib.suppress(sqlite3.OperationalError):
        connection.execute(f"SELECT _rowid_ FROM {prefix}.{quoted(table)} LIMIT 0")
        columns.insert(0, "_rowid_")

    # With a plus, a column has no declared type, so no converter sees it.
    selected = ", ".join(f"+{column} AS value" for column in columns)
    return columns, connection.execute(f"SELECT {selected} FROM {prefix}.{quoted(table)}").fetchall()


def write_tables(connection: Any, database: str, tables: list[Any]) -> None:
    prefix = quoted(database)
    query = f"SELECT +type, +name FROM {prefix}.sqlite_master WHERE name NOT LIKE 'sqlite!_%' ESCAPE '!'"
    for kind, name in connection.execute(f"{query} ORDER BY type = 'table', rowid DESC").fetchall():
        connection.execute(f"DROP {kind} IF EXISTS {prefix}.{quoted(name)}")

    for kind, name, sql, columns, rows in tables:
        if name == "sqlite_sequence":
            connection.execute(f"DELETE FROM {prefix}.sqlite_sequence")
        else:
            # SQLite stores each statement with this beginning in capitals, and without the database's name.
            start, _, rest = sql.partition(f" {kind.upper()} ")
            connection.execute(f"{start} {kind} {prefix}.{rest}")
        if rows:
            placeholders = ", ".join("?" * len(columns))
            connection.executemany(
                f"INSERT INTO {prefix}.{quoted(name)} ({', '.join(columns)}) VALUES ({placeholders})", rows
            )


def make_closed() -> Any:
    connection = sqlite3.connect(":memory:")
    connection.close()
    return connection


def make_connection(state: dict[str, Any]) -> Any:
    main = state["databases"]["main"]
    name = ":memory:"
    if isinstance(main, str):
        uri = __import__("pathlib").Path(main).as_uri()
        mode = "ro" if state["is_read_only"] else "rw"
        name = f"{uri}?mode={mode}"
    options = {"detect_types": state["detect_types"], "check_same_thread": False, "uri": True}
    connection: Any = sqlite3.connect(name, isolation_level=None, **options)

    for name, database in state["databases"].items():
        if name != "main":
            connection.execute(f"ATTACH ? AS {quoted(name)}", [database if isinstance(database, str) else ":memory:"])
        if isinstance(database, bytes) and database:
            connection.deserialize(database, name=name)

    connection.execute("BEGIN")
    write_tables(connection, "temp", state["temp"])
    connection.execute("COMMIT")

    for name, value in state["pragmas"].items():
        connection.execute(f"PRAGMA {name} = {value}")
    connection.isolation_level = state["isolation_level"]

    if state["uncommitted"] is not None:
        connection.execute("BEGIN")
        connection.execute("PRAGMA defer_foreign_keys = 1")
        for name, tables in state["uncommitted"].items():
            write_tables(connection, name, tables)
        connection.execute("PRAGMA defer_foreign_keys = 0")

    if state["autocommit"] is False or (state["autocommit"] is True and not connection.in_transaction):
        connection.autocommit = state["autocommit"]
    return connection


def fill_connection(connection: Any, factories: Any) -> None:
    connection.row_factory, connection.text_factory = factories


def unread_rows(cursor: Any, context: Any) -> Any:
    """Gives the rows that the cursor has yet to give, or None if it is closed."""

    def read() -> Any:
        factory = cursor.row_factory
        cursor.row_factory = None
        try:
            rows = cursor.fetchmany(MAX_UNREAD // len(cursor.description or "1") + 1)
        except sqlite3.ProgrammingError:
            return None
        finally:
            cursor.row_factory = factory

        values = [value for row in rows for value in row]
        if len(values) > MAX_UNREAD or not all(type(each) in (type(None), int, float, str, bytes) for each in values):
            raise pickle.PicklingError("its unread rows are too many, or were converted; fetch them first")
        return rows

    return context.once(cursor, read)


def reduce_cursor(cursor: Any, pickler: Any) -> Any:
    names = [column[0] for column in cursor.description or ()]
    rows = unread_rows(cursor, pickler.context)
    return make_cursor, (cursor.connection, names, rows, cursor.row_factory, cursor.arraysize, cursor.lastrowid)


def select(cursor: Any, names: list[str], rows: list[Any]) -> Any:
    """Runs a query that gives exactly these columns and rows."""
    columns = ", ".join(f"column{number} AS {quoted(name)}" for number, name in enumerate(names, 1))
    given = rows or [[None] * len(names)]
    placeholders = ", ".join([f"({', '.join('?' * len(names))})"] * len(given))
    query = f"SELECT {columns} FROM (VALUES {placeholders}) LIMIT {len(rows)}"
    return cursor.execute(query, [value for row in given for value in row])


def make_cursor(connection: Any, names: list[str], rows: Any, factory: Any, size: int, last_row: int | None) -> Any:
    if is_closed(connection):
        connection = sqlite3.connect(":memory:")
        rows = None

    cursor = connection.cursor()
    if last_row and rows is not None:
        restore_last_row(cursor, last_row)
    if rows is None:
        cursor.close()
    elif names:
        select(cursor, names, rows)
    cursor.row_factory = factory
    cursor.arraysize = size
    return cursor


def restore_last_row(cursor: Any, last_row: int) -> None:
    """Only an insertion sets `lastrowid`. Within a savepoint, it begins no transaction."""
    cursor.connection.execute("SAVEPOINT probe")
    with contextlib.suppress(sqlite3.OperationalError):
        cursor.execute(f"CREATE TEMP TABLE IF NOT EXISTS {PROBE}_rows (value)")
        cursor.execute(f"REPLACE INTO {PROBE}_rows (rowid) VALUES (?)", [last_row])
        cursor.connection.execute(f"DROP TABLE {PROBE}_rows")
    cursor.connection.execute("RELEASE probe")


def make_row(names: list[str], values: tuple[Any, ...]) -> Any:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return sqlite3.Row(select(connection.cursor(), names, []), values)
