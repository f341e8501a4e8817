"""The names and numbers of the log format, as ScyllaDB's documentation gives them."""

from enum import IntEnum

from cdclog.cql.values.sort_keys import AFTER, BEFORE

STREAM_ID, TIME, SEQUENCE = "cdc$stream_id", "cdc$time", "cdc$batch_seq_no"
END_OF_BATCH, OPERATION, TTL = "cdc$end_of_batch", "cdc$operation", "cdc$ttl"
DELETED, DELETED_ELEMENTS = "cdc$deleted_", "cdc$deleted_elements_"
# cdclog's own additions.
GENERATION, WRITETIME, VERSION = "cdc$generation", "cdc$writetime", "cdc$version"


class LogOperation(IntEnum):
    PRE_IMAGE = 0
    UPDATE = 1
    INSERT = 2
    ROW_DELETE = 3
    PARTITION_DELETE = 4
    START_INCLUSIVE = 5
    START_EXCLUSIVE = 6
    END_INCLUSIVE = 7
    END_EXCLUSIVE = 8
    POST_IMAGE = 9

    @property
    def label(self) -> str:
        return self.name.lower().replace("_image", "-image").replace("_", " ")


IMAGES = (LogOperation.PRE_IMAGE, LogOperation.POST_IMAGE)
WRITES = (LogOperation.UPDATE, LogOperation.INSERT)
STARTS = (LogOperation.START_INCLUSIVE, LogOperation.START_EXCLUSIVE)
ENDS = (LogOperation.END_INCLUSIVE, LogOperation.END_EXCLUSIVE)
DELETES = (LogOperation.ROW_DELETE, LogOperation.PARTITION_DELETE, *STARTS, *ENDS)
# Where a range bound sorts, relative to the rows that have its clustering prefix.
BOUND_SIDES: dict[int, bytes] = dict(zip((*STARTS, *ENDS), (BEFORE, AFTER, AFTER, BEFORE), strict=True))
