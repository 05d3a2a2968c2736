"""Reduces DuckDB's connections: their databases, in memory too, their temporary tables, variables and settings.

Saved variables name the `make_` and `fill_` functions, so their names and arguments are part of the format.
"""

from __future__ import annotations

import os
import pickle
import sys
import tempfile
from typing import Any

# A file is attached under this name while a database is copied.
COPY = "sandboxrun_copy"
# The copies go in the glue's folder, because that is not a part of the workspace.
FOLDER = os.path.dirname(sys._getframe().f_code.co_filename)
# These settings are not saved. They follow the pod's limits or the database's path, or are fixed at its start.
OWN_SETTINGS = {"temp_directory", "max_temp_directory_size", "access_mode", "duckdb_api", "schema", "search_path"}


def duckdb() -> Any:
    return __import__("duckdb")


def reducer_for(kind: type, _context: Any) -> Any:
    return reduce_connection if kind.__name__ == "DuckDBPyConnection" else None


def quoted(name: str, mark: str = '"') -> str:
    return mark + name.replace(mark, mark * 2) + mark


def literal(text: str) -> str:
    return quoted(text, "'")


def rows(connection: Any, query: str) -> list[Any]:
    return list(connection.execute(query).fetchall())


def reduce_connection(connection: Any, pickler: Any) -> Any:
    reduced, omitted = pickler.context.once(connection, lambda: read_connection(connection, pickler.context))
    pickler.group.omitted |= omitted
    return reduced


def read_connection(connection: Any, context: Any) -> tuple[Any, dict[str, list[str]]]:
    omitted = {}
    try:
        if connection.description is not None and connection.fetchone() is not None and not is_count(connection):
            omitted["unread rows"] = ["duckdb result", "a result ends with its cell; fetch it there"]
    except duckdb().Error:
        pass

    try:
        # Outside a transaction, each statement has an id of its own.
        if rows(connection, "SELECT txid_current()") == rows(connection, "SELECT txid_current()"):
            raise pickle.PicklingError("a transaction of DuckDB cannot stay open; commit it first")
    except duckdb().ConnectionException:
        return (make_closed, ()), {}

    with duckdb().connect() as new:
        settings = dict(set(read_settings(connection)) - set(read_settings(new)))
        query = "SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type = 'scalar'"
        loaded = "SELECT extension_name FROM duckdb_extensions() WHERE loaded"
        if rows(connection, loaded) == rows(new, loaded):
            cause = "a function that was added to a connection cannot be read; add it again"
            added = set(rows(connection, query)) - set(rows(new, query))
            omitted |= {f"{name}()": ["duckdb function", cause] for (name,) in added}
    state = read_temporary_state(connection, omitted) | {"settings": settings}

    # The connections that this save has read so far are kept in one list.
    others = context.once(reduce_connection, list)
    if sibling := next((other for other in others if shares_database(connection, other)), None):
        return (make_cursor, (sibling,), state, None, None, fill_connection), omitted
    others.append(connection)
    is_default = connection is duckdb().default_connection()
    return (make_connection, (read_databases(connection), is_default), state, None, None, fill_connection), omitted


def is_count(connection: Any) -> bool:
    """A statement that changes something gives one such row, which few read."""
    return [column[0] for column in connection.description] in (["Count"], ["Success"])


def read_settings(connection: Any) -> list[Any]:
    found = rows(connection, "SELECT name, value FROM duckdb_settings()")
    return [(name, value) for name, value in found if name not in OWN_SETTINGS and value is not None]


def shares_database(connection: Any, other: Any) -> bool:
    connection.execute(f"ATTACH ':memory:' AS {COPY} (READ_WRITE)")
    try:
        return bool(rows(other, f"SELECT 1 FROM duckdb_databases() WHERE database_name = '{COPY}'"))
    finally:
        connection.execute(f"DETACH {COPY}")


def copy_out(connection: Any, statements: list[str]) -> bytes:
    """Gives the content of a new database file, which the statements fill."""
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        run_attached(connection, folder + "/copy", "READ_WRITE", statements)
        with open(folder + "/copy", "rb") as file:
            return file.read()


def run_attached(connection: Any, path: str, mode: str, statements: list[str]) -> None:
    connection.execute(f"ATTACH {literal(path)} AS {COPY} ({mode})")
    try:
        for statement in statements:
            connection.execute(statement)
    finally:
        connection.execute(f"DETACH {COPY}")


def copy_back(connection: Any, image: bytes, statements: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        with open(folder + "/copy", "wb") as file:
            file.write(image)
        run_attached(connection, folder + "/copy", "READ_ONLY", statements)


def read_databases(connection: Any) -> list[tuple[str, str | bytes, bool, str]]:
    """Gives each database's name, path or content, whether it is read-only, and type. The main one comes first."""
    query = (
        "SELECT database_name, path, readonly, type FROM duckdb_databases() WHERE NOT internal ORDER BY database_oid"
    )
    databases = []
    for name, path, is_read_only, kind in rows(connection, query):
        source = os.path.abspath(path) if path and os.path.exists(path) else path
        if not path or path.startswith(":memory:"):
            source = copy_out(connection, [f"COPY FROM DATABASE {quoted(name)} TO {COPY}"])
        databases.append((name, source, is_read_only, kind))
    return databases


def read_temporary_state(connection: Any, omitted: dict[str, list[str]]) -> dict[str, Any]:
    tables = rows(connection, "SELECT table_name, sql FROM duckdb_tables() WHERE temporary ORDER BY table_oid")

    views = []
    query = "SELECT view_name, sql FROM duckdb_views() WHERE temporary AND NOT internal ORDER BY view_oid"
    for name, sql in rows(connection, query):
        # A registered frame is a view of this process's memory, so its rows are kept.
        is_registered = not sql or any(scan in sql for scan in ("pandas_scan(", "arrow_scan(", "arrow_scan_dumb("))
        views.append((name, None if is_registered else sql))

    names = [name for name, _ in tables] + [name for name, sql in views if sql is None]
    copies = [f"CREATE TABLE {COPY}.{quoted(name)} AS FROM temp.{quoted(name)}" for name in names]

    query = "SELECT DISTINCT function_name FROM duckdb_functions() WHERE database_name = 'temp'"
    for (name,) in rows(connection, f"{query} UNION SELECT sequence_name FROM duckdb_sequences() WHERE temporary"):
        omitted[name] = ["duckdb macro or sequence", "a temporary one ends with its cell; create it without TEMP"]

    return {
        "tables": tables,
        "views": views,
        "image": copy_out(connection, copies) if copies else None,
        "variables": rows(connection, "SELECT name, CAST(value AS VARCHAR), type FROM duckdb_variables()"),
        "schema": rows(connection, "SELECT current_database(), current_schema()")[0],
    }


def make_closed() -> Any:
    connection = duckdb().connect()
    connection.close()
    return connection


def make_cursor(connection: Any) -> Any:
    return connection.cursor()


def make_connection(databases: list[Any], is_default: bool) -> Any:
    _, source, is_read_only, _ = databases[0]
    connection = duckdb().connect(source, is_read_only) if isinstance(source, str) else duckdb().connect()

    opened = {name for (name,) in rows(connection, "SELECT database_name FROM duckdb_databases()")}
    for name, source, is_read_only, kind in databases:
        if name not in opened:
            path = source if isinstance(source, str) else ":memory:"
            mode = "READ_ONLY" if is_read_only else "READ_WRITE"
            connection.execute(f"ATTACH {literal(path)} AS {quoted(name)} (TYPE {kind}, {mode})")
        if isinstance(source, bytes):
            copy_back(connection, source, [f"COPY FROM DATABASE {COPY} TO {quoted(name)}"])

    if is_default:
        duckdb().set_default_connection(connection)
    return connection


def fill_connection(connection: Any, state: dict[str, Any]) -> None:
    connection.execute("USE " + ".".join(map(quoted, state["schema"])))

    statements = []
    for name, sql in state["tables"]:
        statements += [sql, f"INSERT INTO temp.{quoted(name)} FROM {COPY}.{quoted(name)}"]
    if state["image"] is not None:
        registered = [name for name, sql in state["views"] if sql is None]
        statements += [f"CREATE TEMP TABLE {quoted(COPY + name)} AS FROM {COPY}.{quoted(name)}" for name in registered]
        copy_back(connection, state["image"], statements)

    for name, sql in state["views"]:
        if sql is None:
            register_rows(connection, name, f"temp.{quoted(COPY + name)}")
        connection.execute(sql or f"DROP TABLE temp.{quoted(COPY + name)}")

    for name, value, kind in state["variables"]:
        connection.execute(f"SET VARIABLE {quoted(name)} = CAST(? AS {kind})", [value])

    # A locked configuration refuses every later setting, so that one comes last.
    for name, value in sorted(state["settings"].items(), key=lambda setting: setting[0] == "lock_configuration"):
        if rows(connection, f"SELECT value FROM duckdb_settings() WHERE name = '{name}'") != [(value,)]:
            connection.execute(f"SET {name} = {literal(value)}")


def register_rows(connection: Any, name: str, table: str) -> None:
    """Registers a copy of the table's rows. Arrow lacks some types, such as an ENUM, so those columns are cast back."""
    columns = rows(connection, f"SELECT column_name, column_type FROM (DESCRIBE {table})")
    copy = rows_as_table(connection.execute(f"FROM {table}"))
    connection.register(name, copy)

    if rows(connection, f"SELECT column_name, column_type FROM (DESCRIBE temp.{quoted(name)})") != columns:
        casts = ", ".join(f"CAST({quoted(column)} AS {kind}) AS {quoted(column)}" for column, kind in columns)
        connection.register(name, connection.from_arrow(copy).project(casts))


def rows_as_table(result: Any) -> Any:
    try:
        return (getattr(result, "to_arrow_table", None) or result.fetch_arrow_table)()
    except ImportError:
        return result.df()


def default_connection() -> Any:
    """Gives the connection of `duckdb.sql`, if it holds anything. No variable need refer to it."""
    try:
        connection = duckdb().default_connection()
        query = "SELECT 1 FROM duckdb_tables() UNION SELECT 1 FROM duckdb_views() WHERE NOT internal"
        query += " UNION SELECT 1 FROM duckdb_variables() UNION SELECT 1 FROM duckdb_databases() WHERE path IS NOT NULL"
        query += " UNION SELECT 1 FROM duckdb_functions() WHERE NOT internal"
        return connection if connection.sql(query).fetchall() else None
    except Exception:
        # The module may be the workspace's own, or a release whose default connection cannot be replaced.
        return None


def fill_default(connection: Any) -> None:
    duckdb().set_default_connection(connection)
