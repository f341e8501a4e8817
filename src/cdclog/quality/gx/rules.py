"""An expectation for each rule, in the order of the suites in `expectations/`."""

from cdclog.quality.gx.rule_expectation import Needs, RuleExpectation


class ExpectLogKeysToBeUnique(RuleExpectation):
    """No two rows have the same stream, time and sequence number."""

    rule, needs = "unique_key", Needs.ROWS


class ExpectLogKeysToNotBePublishedAlready(RuleExpectation):
    """No row has the key of a published row, unless the run removes that row."""

    rule = "key_not_published"


class ExpectRowsToBeStoredInOrder(RuleExpectation):
    """Rows are stored by stream, and by time within a stream."""

    rule = "stored_in_order"


class ExpectCdcTimeToBeTimeuuid(RuleExpectation):
    """cdc$time is a version 1 UUID."""

    rule, needs = "time_is_timeuuid", Needs.ROWS


class ExpectWritetimeToMatchCdcTime(RuleExpectation):
    """cdc$writetime is the timestamp inside cdc$time."""

    rule = "writetime_matches_time"


class ExpectCdcTimeToBeInGeneration(RuleExpectation):
    """A row belongs to the generation that operates at its write time."""

    rule = "time_in_generation"


class ExpectStreamIdToBeInGeneration(RuleExpectation):
    """The stream id is one of that generation's."""

    rule = "stream_in_generation"


class ExpectStreamIdToMatchToken(RuleExpectation):
    """The stream is the one that owns the token of the row's partition key."""

    rule = "stream_matches_token"


class ExpectBatchSeqNoToBeDense(RuleExpectation):
    """cdc$batch_seq_no counts a CDC batch's rows from 0, without a gap."""

    rule, needs = "sequence_is_dense", Needs.ROWS


class ExpectEndOfBatchToMarkLastRow(RuleExpectation):
    """cdc$end_of_batch is true on a CDC batch's last row, and null on the others."""

    rule, needs = "end_of_batch_is_last", Needs.ROWS


class ExpectImagesToSurroundDeltas(RuleExpectation):
    """A CDC batch has its pre-images first, then at least one delta, then its post-images."""

    rule, needs = "images_surround_deltas", Needs.ROWS


class ExpectBatchRowsToBeInClusteringOrder(RuleExpectation):
    """A CDC batch has each image and delta once, and those of a kind in clustering order."""

    rule = "rows_in_clustering_order"


class ExpectBatchToHaveOnePartition(RuleExpectation):
    """A CDC batch's rows are about one partition."""

    rule, needs = "one_partition_per_group", Needs.TABLE


class ExpectRangeBoundsToBeWellFormed(RuleExpectation):
    """The starts and ends of deleted ranges alternate, in clustering order."""

    rule, needs = "range_bounds_well_formed", Needs.TABLE


class ExpectTtlToBeInRange(RuleExpectation):
    """A TTL is between 1 second and 20 years."""

    rule, needs = "ttl_in_range", Needs.ROWS


class ExpectTtlToBeOnlyOnWrites(RuleExpectation):
    """Images and deletes have no TTL."""

    rule, needs = "ttl_only_on_writes", Needs.ROWS


class ExpectTtlToNotBeBesideDeadCells(RuleExpectation):
    """A row with a TTL deletes no cell and no element."""

    rule, needs = "ttl_not_beside_dead_cell", Needs.ROWS


class ExpectOperationToBeKnown(RuleExpectation):
    """cdc$operation is between 0 and 9."""

    rule, needs = "known_operation", Needs.ROWS


class ExpectRowsToBeWrittenWithCdcOn(RuleExpectation):
    """Only writes made while the table had CDC on are logged."""

    rule = "written_with_cdc_on"


class ExpectKeysToFitOperation(RuleExpectation):
    """A row has its partition key, and as much of the clustering key as its operation takes."""

    rule, needs = "keys_fit_operation", Needs.TABLE


class ExpectCellsToFitOperation(RuleExpectation):
    """A row has only the values and deletion marks that its operation allows."""

    rule, needs = "cells_fit_operation", Needs.TABLE


class ExpectStaticColumnsToHaveOwnRows(RuleExpectation):
    """Static columns are in rows without a clustering key, and other columns are not."""

    rule, needs = "static_rows_apart", Needs.TABLE


class ExpectImagesToFollowCdcOptions(RuleExpectation):
    """Images are there only if the table's options ask for them, one for each changed row."""

    rule, needs = "images_follow_options", Needs.TABLE


class ExpectPreImagesToCoverChangedColumns(RuleExpectation):
    """A pre-image covers the changed columns; for a delete, or with preimage 'full', every column."""

    rule, needs = "pre_image_columns", Needs.TABLE


class ExpectPreImagesToContinueHistory(RuleExpectation):
    """A pre-image shows what earlier writes left of the row."""

    rule, needs = "pre_image_continues_history", Needs.TABLE


class ExpectPostImagesToBePreImagesPlusDeltas(RuleExpectation):
    """A post-image is the row as it was, with the CDC batch's deltas applied."""

    rule, needs = "post_image_is_pre_image_plus_delta", Needs.TABLE


class ExpectEveryWriteToBeLogged(RuleExpectation):
    """Every new write that changes something has a CDC batch in the log."""

    rule = "every_write_is_logged"


class ExpectEveryBatchToHaveWrite(RuleExpectation):
    """Every CDC batch comes from a write of this run, or restates a published CDC batch."""

    rule = "every_group_has_a_write"


class ExpectDeltasToMatchWrites(RuleExpectation):
    """A row's deltas have its write's key, operation, TTLs, values and deletions."""

    rule = "deltas_match_writes"


class ExpectLateWritesToRestateLaterBatches(RuleExpectation):
    """Every published CDC batch that a late write can change is computed again."""

    rule = "late_writes_are_restated"


class ExpectOnlyRestatedRowsToBeRemoved(RuleExpectation):
    """The run removes no published row that it does not compute again."""

    rule = "only_restated_rows_are_removed"


class ExpectRemovedRowsToBeInFeed(RuleExpectation):
    """The change feed keeps as many rows as the run removes from the log."""

    rule = "removed_rows_are_in_feed"


class ExpectCurrentTableToMatchWrites(RuleExpectation):
    """Each partition that the run changes has, in the current table, the rows that its writes leave."""

    rule = "current_matches_writes"


class ExpectHistoryTableToMatchWrites(RuleExpectation):
    """Each partition that the run changes has, at every time, the versions that its writes leave."""

    rule = "history_matches_writes"


class ExpectWriteCountsToAddUp(RuleExpectation):
    """Every write is counted once: as logged, a duplicate, a no-op, a reject, or made with CDC off."""

    rule = "writes_add_up"


class ExpectRowCountsToAddUp(RuleExpectation):
    """The staged files hold as many rows as were computed."""

    rule = "rows_add_up"


class ExpectPreImagesToNotBeStale(RuleExpectation):
    """No pre-image misses a write with an earlier timestamp."""

    rule, needs = "no_stale_pre_image", Needs.TABLE


class ExpectPreImagesToNotShowLaterWrites(RuleExpectation):
    """No pre-image shows a write with a later timestamp."""

    rule, needs = "no_pre_image_from_the_future", Needs.TABLE
