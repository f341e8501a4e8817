"""Where a run's bad records go. Each is redacted before it is stored, or even reported."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import IO

from cdclog.filesystem import written_whole
from cdclog.options import RunOptions
from cdclog.sources.bad_records import BadRecord, BadRecords
from cdclog.sources.formats.parquet import RowText
from cdclog.sources.rejects.exclusions import Exclusions
from cdclog.sources.rejects.redaction import redacted
from cdclog.sources.rejects.stored import Reject, reading_options


@dataclass(frozen=True)
class Quarantine:
    folder: str | None  # None if bad records fail the run
    options: RunOptions
    exclusions: Exclusions

    @contextmanager
    def collecting(self, name: str) -> Iterator[BadRecords]:
        """No file is made unless there is a bad record."""
        options = reading_options(self.options)
        with ExitStack() as stack:
            opened: list[IO[bytes]] = []

            def keep(bad: BadRecord, data: bytes) -> BadRecord:
                text = data.decode(errors="surrogateescape")
                row = data.as_file() if self.folder and isinstance(data, RowText) else None
                reject = Reject(bad.source, bad.line, bad.column, bad.cause, text, bad.origin, options, row)
                reject = redacted(reject, reject.layout, self.exclusions)
                if self.folder:
                    if not opened:
                        opened.append(stack.enter_context(written_whole(f"{self.folder}/{name}.jsonl")))
                    opened[0].write(reject.to_json())
                return replace(bad, cause=reject.cause, origin=None)

            yield (found := BadRecords(keep))
            found.keep = None  # so that it can be pickled
