"""The names and numbers of the log format, as ScyllaDB's documentation gives them."""

from __future__ import annotations

from enum import IntEnum

STREAM_ID, TIME, SEQUENCE = "cdc$stream_id", "cdc$time", "cdc$batch_seq_no"
END_OF_BATCH, OPERATION, TTL = "cdc$end_of_batch", "cdc$operation", "cdc$ttl"
DELETED, DELETED_ELEMENTS = "cdc$deleted_", "cdc$deleted_elements_"
# cdclog's own additions.
GENERATION, WRITETIME, VERSION = "cdc$generation", "cdc$writetime", "cdc$version"


class Op(IntEnum):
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


IMAGES = (Op.PRE_IMAGE, Op.POST_IMAGE)
WRITES = (Op.UPDATE, Op.INSERT)
STARTS = (Op.START_INCLUSIVE, Op.START_EXCLUSIVE)
ENDS = (Op.END_INCLUSIVE, Op.END_EXCLUSIVE)
DELETES = (Op.ROW_DELETE, Op.PARTITION_DELETE, *STARTS, *ENDS)
