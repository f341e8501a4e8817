"""Compares one group's images with what SELECT gave before and after its write."""

from tests.support.live.oracle import rows
from tests.support.model.datatypes import ListOf, Udt

PRE_IMAGE, POST_IMAGE = "0", "9"
_WRITES, _ROW_DELETE, _PARTITION_DELETE = ("1", "2"), "3", "4"


def operation(line):
    return str(line["cdc$operation"])


def key_of(line, columns):
    return tuple(rows.value(line[column.name], column.type) for column in columns)


def _logged(line, column):
    node = line[column.name]
    if column.multicell and isinstance(column.type, ListOf) and node is not None:
        node = list(node.values())
    return _unless_cleared(rows.value(node, column.type), column)


def _unless_cleared(value, column):
    """A post-image shows a user type that its write has cleared as one whose fields are all null."""
    is_fields = column.multicell and isinstance(column.type, Udt)
    return None if is_fields and all(field is None for _, field in value or ()) else value


def differences(table, group, selected, kind):
    """`selected` is the partition's rows on the side of the write that this kind of image shows."""
    clustering = table.clustering_key
    is_deleting = any(operation(line) not in (PRE_IMAGE, POST_IMAGE, *_WRITES) for line in group)
    touching = _WRITES
    if kind == PRE_IMAGE:
        touching += (_ROW_DELETE if clustering else _PARTITION_DELETE,)
    images = {key_of(line, clustering): line for line in group if operation(line) == kind}
    touched = {key_of(line, clustering) for line in group if operation(line) in touching}
    yield from (f"an image of the untouched row {key}" for key in images.keys() - touched)
    for key in touched:
        is_static = bool(clustering) and key[0] is None
        columns = table.statics if is_static else table.regulars
        if is_static:
            found = [row for row in selected if any(row[c.name] is not None for c in columns)]
        else:
            found = [row for row in selected if tuple(row[c.name] for c in clustering) == key]
        if key not in images:
            if found or (kind == POST_IMAGE and not is_deleting):
                yield f"no image of row {key}"
        elif kind == PRE_IMAGE and not found:
            yield f"a pre-image of row {key}, which did not exist"
        else:
            yield from _cell_differences(table, columns, images[key], found[0] if found else {}, group)


def _cell_differences(table, columns, image, row, group):
    key = key_of(image, table.clustering_key)
    deltas = [
        line
        for line in group
        if operation(line) not in (PRE_IMAGE, POST_IMAGE) and key_of(line, table.clustering_key) == key
    ]
    for column in columns:
        names = (f"{prefix}{column.name}" for prefix in ("", "cdc$deleted_", "cdc$deleted_elements_"))
        is_changed = any(line.get(name) is not None for name in names for line in deltas)
        is_whole = operation(image) == POST_IMAGE or table.preimage == "full"
        is_shown = image[column.name] is not None or image[f"cdc$deleted_{column.name}"]
        logged, selected = _logged(image, column), _unless_cleared(row.get(column.name), column)
        if (is_whole or is_changed or is_shown) and logged != selected:
            yield f"{column.name} of row {key} is {logged}, not {selected}"
