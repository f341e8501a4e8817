"""The constants of Cassandra's serialised mutations."""

ID_BYTES = 16
TIMESTAMP_EPOCH, LOCAL_EPOCH = 1442880000000000, 1442880000
NO_TIMESTAMP = -(2**63)
UINT = 2**32 - 1  # TTLs and local times wrap here
CLUSTERING_BLOCK = 32  # so many values follow a number that tells which are empty or null

# The flags of an update, of a row, and of a cell.
IS_EMPTY, IS_REVERSED, HAS_PARTITION_DELETION, HAS_STATIC_ROW, HAS_ESTIMATE = 1, 2, 4, 8, 16
END, IS_BOUND, HAS_TIMESTAMP, HAS_TTL, HAS_DELETION = 1, 2, 4, 8, 16
HAS_ALL_COLUMNS, HAS_COLLECTION_TOMBSTONES, HAS_MORE_FLAGS = 32, 64, 128
IS_DELETED, IS_EXPIRING, HAS_NO_VALUE, USES_ROW_TIMESTAMP, USES_ROW_TTL = 1, 2, 4, 8, 16
