"""A consumer of the change feed, written from the documented format. It shares no code with cdclog."""

ADDED = ("_change_type", "_commit_version", "_commit_timestamp")


def by_key(rows):
    return {(row["cdc$time"], row["cdc$batch_seq_no"]): row for row in rows}


def applied(changes, log=()):
    """The log's rows by key, after changes that must each fit: no repeated insert, and no stray delete."""
    copy = by_key(log)
    for change in changes:
        [(key, row)] = by_key([{name: value for name, value in change.items() if name not in ADDED}]).items()
        if change["_change_type"] == "insert":
            assert key not in copy
            copy[key] = row
        else:
            assert (change["_change_type"], copy.pop(key)) == ("delete", row)
    return copy


def brief(changes, *columns):
    """(run, "+" or "-", and the named columns) for each change."""
    signs = {"insert": "+", "delete": "-"}
    return [(c["_commit_version"], signs[c["_change_type"]], *(c[name] for name in columns)) for c in changes]
