"""Sends the rows of `show`, `changes` and `state` to stdout or to a file."""

import codecs
import sys
from typing import TextIO, cast

from pyarrow import fs

from cdclog.errors import InputError
from cdclog.filesystem import absolute, filesystem, written_whole
from cdclog.query.output import FORMATS, ResultSet, write_parquet


def write_rows(tables: list[ResultSet], format_: str | None, output: str | None, with_names: bool) -> None:
    extension = (output or "").rpartition(".")[2].lower()
    format_ = format_ or (extension if extension in (*FORMATS, "parquet") else "table")
    if format_ == "parquet" and not (output and len(tables) == 1):
        raise InputError("Parquet needs one table and a file: name the table, and give --output")
    if not output:
        for rows in tables:
            FORMATS[format_](rows, sys.stdout, with_names)
        return
    system, path = filesystem(location := absolute(output))
    if system.get_file_info(path).type == fs.FileType.Directory:
        raise InputError(f"{output} is a folder: give --output the name of a file")
    with written_whole(location, durable=True) as file:  # A consumer's position is stored next.
        for rows in tables:
            if format_ == "parquet":
                write_parquet(rows, file)
            else:
                FORMATS[format_](rows, cast(TextIO, codecs.getwriter("utf-8")(file)), with_names)
