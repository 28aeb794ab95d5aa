"""Creates MLflow's tables in a database, whole or not at all."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote
from zlib import crc32

from mlflow import MlflowClient
from sqlalchemy import NullPool, create_engine, func, inspect, select, text

from tailwise.errors import FailedPrecondition

# As long as MLflow waits for another writer.
BUSY_SECONDS = 20
# MLflow's migrations fill these themselves, and copy a table under this prefix to alter it.
_BOOKKEEPING, _COPY = {"alembic_version", "workspaces"}, "_alembic_tmp_"
# A row in one of these shows that every table was made: MLflow adds its default experiment last,
# though not to a database that is only for models.
_TELLING = {"experiments", "registered_models"}
_POSTGRES_LOCK = crc32(b"tailwise.registry.schema")


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def connected(database: Path, mode: str = "rw") -> closing[sqlite3.Connection]:
    """Only `rwc` creates the file. Closing rolls back whatever is not committed."""
    uri = f"{database.absolute().as_uri()}?mode={mode}"
    return closing(sqlite3.connect(uri, BUSY_SECONDS, isolation_level=None, uri=True))


def is_registry(database: Path) -> bool:
    if not database.is_file():
        return False
    with connected(database) as connection:
        return _is_whole(connection)


def create_sqlite(database: Path) -> None:
    """MLflow makes its tables in many steps, and cannot go on from the middle of one.

    So it makes them in a scratch database, from which one transaction copies them.
    """
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        MlflowClient(sqlite_uri(draft := Path(scratch, "mlflow.db")))
        with connected(draft) as source:
            # Less the dump's own BEGIN and COMMIT.
            tables, (_, *statements, _) = _tables(source), source.iterdump()
    database.parent.mkdir(parents=True, exist_ok=True)
    with connected(database, "rwc") as connection:
        connection.execute("BEGIN IMMEDIATE")
        if _is_whole(connection):
            return
        for table in _tables(connection):
            if (original := table.removeprefix(_COPY)) in tables:
                if original not in _BOOKKEEPING and _has_rows(connection, table):
                    raise FailedPrecondition(
                        f"{database} is half made, but its table {table} holds rows, so it is left "
                        "as it is. Restore it from a backup, or move it away to begin a new one."
                    )
                connection.execute(f'DROP TABLE "{table}"')
        for statement in statements:
            connection.execute(statement)
        connection.execute("COMMIT")


@contextmanager
def taking_turns(uri: str) -> Iterator[bool]:
    """Whether a PostgreSQL database is a registry. If not, nobody else makes it one meanwhile.

    PostgreSQL itself undoes a migration that is cut short, and frees a dead process's lock.
    """
    with create_engine(uri, poolclass=NullPool).connect() as connection:
        tables = _TELLING & set(inspect(connection).get_table_names())
        found = any(connection.scalar(text(f"SELECT 1 FROM {table} LIMIT 1")) for table in tables)
        # Or those reads would block the migration.
        connection.rollback()
        if not found:
            connection.execute(select(func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
        yield found


def _is_whole(connection: sqlite3.Connection) -> bool:
    return any(_has_rows(connection, table) for table in _TELLING & _tables(connection))


def _tables(connection: sqlite3.Connection) -> set[str]:
    found = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name for (name,) in found}


def _has_rows(connection: sqlite3.Connection, table: str) -> bool:
    return bool(connection.execute(f'SELECT 1 FROM "{table}" LIMIT 1').fetchall())
