"""Run by the released code: `python format_1_writer.py FOLDER` runs each site's files into its warehouse.

A file whose name holds a step dies there. `site/landing/2 log.cql` dies before its log is committed.
"""

import sys
from pathlib import Path
from unittest import mock

from cdclog.store.iceberg import IcebergTable
from cdclog.store.warehouse import FORMAT_VERSION

import cdclog

assert FORMAT_VERSION == 1
real = IcebergTable._append


class Killed(BaseException):
    pass


for file in sorted(Path(sys.argv[1]).glob("*/landing/*")):
    step = file.stem.partition(" ")[2]

    def append(table, *arguments, step=step):
        if step and step in table.name:
            raise Killed
        return real(table, *arguments)

    try:
        with mock.patch.object(IcebergTable, "_append", append):
            cdclog.run(file, warehouse=file.parents[1] / "warehouse")
    except Killed:
        continue
    assert not step
