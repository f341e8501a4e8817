"""DuckDB's Iceberg extension, with no network."""

from importlib.resources import files

import duckdb


def with_iceberg(home):
    """A connection. It puts the extensions where DuckDB looks for those of a user with this home folder."""
    folder = home / ".duckdb" / "extensions"
    connection = duckdb.connect(
        config={"extension_directory": str(folder), "autoinstall_known_extensions": False}
    )
    for name in ("avro", "iceberg"):
        [file] = files(f"duckdb_extension_{name}").rglob("*.duckdb_extension")
        connection.install_extension(str(file))
        connection.load_extension(name)
    return connection
