"""The ids that staged files carry are those that Iceberg would give."""

import pyarrow as pa
import pytest
from pyiceberg.io.pyarrow import pyarrow_to_schema
from pyiceberg.schema import Schema, assign_fresh_schema_ids

from cdclog.iceberg.data_files import log_fields, mutation_fields
from cdclog.iceberg.field_ids import numbered
from cdclog.iceberg.refs import SnapshotRef
from cdclog.pipeline.simulate import read_script
from tests.support.model import random_scenario


@pytest.mark.parametrize("seed", range(10))
def test_a_new_table_is_numbered_as_pyiceberg_numbers_it(seed):
    for table in read_script(random_scenario(seed).cql, 1_700_000_000_000_000).schema.tables.values():
        for fields in [
            mutation_fields(table, None),
            *([log_fields(table, None)] if table.log_version else []),
        ]:
            schema = Schema.model_validate_json(fields.iceberg)
            assert schema.as_struct() == assign_fresh_schema_ids(schema).as_struct()
            assert fields.last_id == schema.highest_field_id
            in_files = pyarrow_to_schema(fields.arrow)
            assert [(f.field_id, f.field_type) for f in in_files.fields] == [
                (f.field_id, f.field_type) for f in schema.fields
            ]


def test_ids_outlive_changes_and_are_never_used_again():
    def places(*names):
        return pa.list_(pa.field("element", pa.struct(dict.fromkeys(names, pa.int32()))))

    first = numbered(pa.schema({"k": pa.int32(), "v": pa.int32(), "u": places("a", "b")}), {"v": "old"}, None)
    ref = SnapshotRef("t", "", 0, first.iceberg, first.last_id)
    second = numbered(
        pa.schema({"v": pa.string(), "k": pa.int32(), "u": places("b", "a", "c")}), {"v": "new"}, ref
    )
    schema = Schema.model_validate_json(second.iceberg)
    expected = {"k": 1, "u": 3, "u.element": 4, "u.element.b": 5, "u.element.a": 6, "v": 7, "u.element.c": 8}
    assert {name: schema.find_field(name).field_id for name in expected} == expected


def test_a_column_under_a_reserved_name_is_renamed_and_keeps_its_id():
    columns = pa.schema({"_Deleted": pa.int32(), "_change_type": pa.int32()})
    first = numbered(columns, {}, None)
    old = SnapshotRef("t", "", 0, first.iceberg.replace("cdc$", ""), first.last_id)
    second = numbered(columns, {}, old)
    new = SnapshotRef("t", "", 0, second.iceberg, second.last_id)
    fields = Schema.model_validate_json(new.schema).fields
    assert [(field.field_id, field.name) for field in fields] == [(1, "_Deleted"), (2, "cdc$_change_type")]
    assert (old.has_reserved_names, new.has_reserved_names) == (True, False)
