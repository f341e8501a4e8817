"""Writes rows as other programs export them. Each takes CQL types by column, and rows of plain values."""

import base64
import csv
import io
import json
import math
import uuid
from collections import namedtuple
from datetime import datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
from cassandra import util
from cqlshlib import copyutil, formatting

from cdclog.cql.types import MapType, Native, SetType, TupleType, UserType, parts, slot
from cdclog.cql.values import json_values
from cdclog.engine import log_schema
from cdclog.engine.mutation_schema import plain_type
from cdclog.query.output import ResultSet, write_jsonl


def scalars(value, type_):
    """Every native value inside one, with its type and the type that holds it."""
    if isinstance(type_, Native) or value is None:
        return [(value, type_, None)]
    if isinstance(type_, TupleType | UserType):
        inner = [(value.get(slot(n)), item) for n, item in enumerate(type_.items)]
    elif isinstance(type_, MapType):
        inner = [
            pair for entry in value for pair in ((entry["key"], type_.key), (entry["value"], type_.value))
        ]
    else:
        inner = [(item, type_.element) for item in value]
    return [(v, t, holder or type_) for pair in inner for v, t, holder in scalars(*pair)]


def _batch(columns, rows):
    return pa.RecordBatch.from_pylist(rows, pa.schema({name: plain_type(t) for name, t in columns.items()}))


def select_json(columns, rows):
    out = io.StringIO()
    write_jsonl(ResultSet("", columns, [_batch(columns, rows)]), out, with_name=False)
    return out.getvalue().encode()


def json_holds(value, type_):
    return not any(isinstance(v, float) and not math.isfinite(v) for v, _, _ in scalars(value, type_))


def parquet(columns, rows):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_batches([log_schema.public_batch(_batch(columns, rows), columns)]), out, 7)
    return out.getvalue()


def parquet_holds(value, type_):
    return all(abs(v or 0) < 2**53 for v, t, _ in scalars(value, type_) if str(t) == "timestamp")


def cqlsh(columns, rows, header=False, null=""):
    """By the code of cqlsh's COPY TO, given the objects that the driver would hand it."""
    user_types = {
        part.name: part for type_ in columns.values() for part in parts(type_) if isinstance(part, UserType)
    }
    keyspace = SimpleNamespace(
        user_types={
            name: SimpleNamespace(field_types=list(map(str, t.items))) for name, t in user_types.items()
        }
    )
    exporter = SimpleNamespace(
        formatters={},
        nullval=null,
        encoding="utf8",
        float_precision=5,
        double_precision=12,
        decimal_sep=".",
        thousands_sep="",
        boolean_styles=["True", "False"],
        date_time_format=formatting.DateTimeFormat(milliseconds_only=True),
    )
    types = {name: formatting.CqlType(str(type_), keyspace) for name, type_ in columns.items()}
    out = io.StringIO()
    writer = csv.writer(out, quotechar='"', escapechar="\\", doublequote=False)
    writer.writerows([list(columns)] * header)
    for row in rows:
        values = ((_from_driver(row[name], columns[name]), types[name]) for name in columns)
        writer.writerow([copyutil.ExportProcess.format_value(exporter, *value) for value in values])
    return out.getvalue().encode()


def cqlsh_holds(value, type_):
    for inner, inner_type, holder in scalars(value, type_):
        if isinstance(inner, float) and math.isfinite(inner) and float(f"{inner:.5g}") != inner:
            return False
        is_blank = (inner == "" and not holder) or (
            str(inner_type) == "duration" and inner and not any(inner.values())
        )
        is_far = str(inner_type) == "timestamp" and inner and not -(2**45) < inner < 2**47
        if (
            is_blank
            or is_far
            or (inner is None and isinstance(holder, TupleType) and str(inner_type) != "int")
        ):
            return False
    try:
        cqlsh({"v": type_}, [{"v": value}])
    except TypeError:  # It sorts a map's entries, and some keys cannot be compared.
        return False
    return True


def _from_driver(value, type_):
    if value is None:
        return None
    match type_:
        case Native():
            makers = {
                "blob": bytearray,
                "varint": int,
                "decimal": Decimal,
                "uuid": uuid.UUID,
                "timeuuid": uuid.UUID,
                "date": util.Date,
                "time": util.Time,
                "duration": lambda parts: util.Duration(**parts),
                "timestamp": lambda millis: datetime(1970, 1, 1) + timedelta(milliseconds=millis),
            }
            return makers.get(type_.name, lambda same: same)(value)
        case TupleType() | UserType():
            fields = [_from_driver(value.get(slot(n)), item) for n, item in enumerate(type_.items)]
            return tuple(fields) if isinstance(type_, TupleType) else namedtuple("U", type_.names)(*fields)
        case MapType():
            entries = [
                (_from_driver(e["key"], type_.key), _from_driver(e["value"], type_.value)) for e in value
            ]
            return SimpleNamespace(items=lambda: entries)
    items = [_from_driver(item, type_.element) for item in value]
    return tuple(items) if isinstance(type_, SetType) else items


def dsbulk_json(columns, rows, as_array=False):
    objects = [
        "{" + ",".join(f"{json.dumps(n)}:{_dsbulk(row[n], t)}" for n, t in columns.items()) + "}"
        for row in rows
    ]
    return ("[\n" + ",\n".join(objects) + "\n]" if as_array else "\n".join(objects) + "\n").encode()


def dsbulk_csv(columns, rows):
    def cell(value, type_):
        if value is None:
            return ""
        text = str(int(value)) if isinstance(value, bool) else _dsbulk_text(value, type_)
        if text and text == text.strip() and not set(text) & set(',"\r\n'):
            return text
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    lines = [list(columns), *([cell(row[name], type_) for name, type_ in columns.items()] for row in rows)]
    return "".join(",".join(line) + "\n" for line in lines).encode()


def _dsbulk_text(value, type_):
    if not isinstance(type_, Native):
        return _dsbulk(value, type_)
    text = json_values.to_text(value, type_)
    if type_.name == "timestamp":
        return text.replace(" ", "T").removesuffix("Z").rstrip("0").removesuffix(".") + "Z"
    return base64.b64encode(value).decode() if type_.name == "blob" else text


def _dsbulk(value, type_):
    if value is None:
        return "null"
    match type_:
        case Native():
            is_bare = isinstance(value, int | float) and type_.name not in ("timestamp", "date", "time")
            text = _dsbulk_text(value, type_)
            return text if is_bare or type_.name in ("varint", "decimal") else json.dumps(text)
        case MapType():
            members = [(_dsbulk_text(e["key"], type_.key), _dsbulk(e["value"], type_.value)) for e in value]
        case UserType():
            members = [(type_.names[n], _dsbulk(value.get(slot(n)), t)) for n, t in enumerate(type_.items)]
        case TupleType():
            return f"[{','.join(_dsbulk(value.get(slot(n)), item) for n, item in enumerate(type_.items))}]"
        case _:
            return f"[{','.join(_dsbulk(item, type_.element) for item in value)}]"
    return "{" + ",".join(f"{json.dumps(name)}:{member}" for name, member in members) + "}"


def records_jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet_of(columns, **options):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out, **options)
    return out.getvalue()
