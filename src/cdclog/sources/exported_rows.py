"""An export's rows as they are, for an audit. Only what cannot be read or sorted is a fault here."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.log import public
from cdclog.log.arrays import numbers
from cdclog.log.layout import Op, value_field
from cdclog.sources.drafts import Draft
from cdclog.sources.faults import Faults


def exported_rows(draft: Draft, faults: Faults) -> pa.RecordBatch:
    """The log's columns, in plain types."""
    key = {
        public.STREAM_ID: draft.stream_ids(),
        public.TIME: draft.required(public.TIME, types.UUID),
        public.SEQUENCE: draft.required(public.SEQUENCE, types.INT),
        public.OPERATION: draft.required(public.OPERATION, types.TINYINT),
    }
    columns = public.log_columns(draft.sheet.table)
    values = {name: key[name] if name in key else draft.read(name, type_) for name, type_ in columns.items()}
    keys = [column for column in draft.version.columns if column.is_key]
    draft.fields = {value_field(column): values[column.name] for column in keys}
    draft.restore_empty_keys(np.isin(numbers(values[public.OPERATION]), (Op.INSERT, Op.ROW_DELETE)))
    values |= {column.name: draft.fields[value_field(column)] for column in keys}
    return pa.record_batch(values).filter(draft.sheet.report(faults))
