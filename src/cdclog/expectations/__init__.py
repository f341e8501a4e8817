"""Great Expectations' expectations for any Spark DataFrame of a ScyllaDB CDC log.

Those of one suite share a single pass over it, if they have the same `create_table`: the CQL that defines the
base table. Rules about keys, cells and images need that.
"""

from cdclog.expectations import metric as _metric  # noqa: F401 (GX registers it on import)
from cdclog.quality.gx.rules import (
    ExpectBatchSeqNoToBeDense,
    ExpectBatchToHaveOnePartition,
    ExpectCdcTimeToBeTimeuuid,
    ExpectCellsToFitOperation,
    ExpectEndOfBatchToMarkLastRow,
    ExpectImagesToFollowCdcOptions,
    ExpectImagesToSurroundDeltas,
    ExpectKeysToFitOperation,
    ExpectLogKeysToBeUnique,
    ExpectOperationToBeKnown,
    ExpectPostImagesToBePreImagesPlusDeltas,
    ExpectPreImagesToContinueHistory,
    ExpectPreImagesToCoverChangedColumns,
    ExpectPreImagesToNotBeStale,
    ExpectPreImagesToNotShowLaterWrites,
    ExpectRangeBoundsToBeWellFormed,
    ExpectStaticColumnsToHaveOwnRows,
    ExpectTtlToBeInRange,
    ExpectTtlToBeOnlyOnWrites,
    ExpectTtlToNotBeBesideDeadCells,
)

__all__ = [
    "ExpectBatchSeqNoToBeDense",
    "ExpectBatchToHaveOnePartition",
    "ExpectCdcTimeToBeTimeuuid",
    "ExpectCellsToFitOperation",
    "ExpectEndOfBatchToMarkLastRow",
    "ExpectImagesToFollowCdcOptions",
    "ExpectImagesToSurroundDeltas",
    "ExpectKeysToFitOperation",
    "ExpectLogKeysToBeUnique",
    "ExpectOperationToBeKnown",
    "ExpectPostImagesToBePreImagesPlusDeltas",
    "ExpectPreImagesToContinueHistory",
    "ExpectPreImagesToCoverChangedColumns",
    "ExpectPreImagesToNotBeStale",
    "ExpectPreImagesToNotShowLaterWrites",
    "ExpectRangeBoundsToBeWellFormed",
    "ExpectStaticColumnsToHaveOwnRows",
    "ExpectTtlToBeInRange",
    "ExpectTtlToBeOnlyOnWrites",
    "ExpectTtlToNotBeBesideDeadCells",
]
