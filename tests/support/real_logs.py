"""Logs as a ScyllaDB cluster would hold and export them."""

import os
import re
from functools import cache, partial
from itertools import pairwise

from cdclog.engine import log_schema
from cdclog.pipeline import simulate
from tests.support import exports, scripts
from tests.support.model import random_scenario, runnable
from tests.support.scripts import START

SEEDS = range(int(os.environ.get("CDCLOG_TEST_EXAMPLES", "60")) // 4)
FORMATS = {
    "cqlsh.csv": (exports.cqlsh, exports.cqlsh_holds),
    "cqlsh-with-header.csv": (partial(exports.cqlsh, header=True), exports.cqlsh_holds),
    "select.jsonl": (exports.select_json, exports.json_holds),
    "dsbulk.csv": (exports.dsbulk_csv, lambda *_: True),
    "dsbulk.json": (exports.dsbulk_json, lambda *_: True),
    "dsbulk-array.json": (partial(exports.dsbulk_json, as_array=True), lambda *_: True),
    "log.parquet": (exports.parquet, exports.parquet_holds),
}
IMAGES = {"table": "ks.t", "preimage": "full", "postimage": True}


def with_cdc(cql, options):
    return re.sub(r"cdc = \{[^}]*\}", f"cdc = {{'enabled': true, {options}}}", cql)


def plain_log(cql, open_bounds=False):
    """The columns and rows of ks.t's log, as a cluster would hold them."""
    script = simulate.read_script(cql, START)
    columns, log = (
        log_schema.log_columns(script.schema.tables["ks.t"]),
        simulate.logs(script, open_bounds)["ks.t"],
    )
    return columns, [
        row for batch in log.to_batches() for row in log_schema.plain_batch(batch, columns).to_pylist()
    ]


@cache
def random_logs(seed):
    """A schema, its log without images or with some, and the log with all."""
    scenario = runnable(random_scenario(seed), scripts.time_suffixes)
    source = with_cdc(scenario.cql, "'preimage': true" if seed % 4 == 3 else "'ttl': 0")
    expected = scripts.log_rows(with_cdc(scenario.cql, "'preimage': 'full', 'postimage': true"))["ks.t"]
    bounds = [row["cdc$operation"] if row.get("c0") is None else None for row in expected]
    if (5, 7) in pairwise(bounds):  # A range with no bounds is refused, as a key rename leaves those too.
        return random_logs(seed + 12_000)
    return with_cdc(scenario.ddl, "'ttl': 0"), plain_log(source, open_bounds=seed % 2 == 0), expected


TABLE = "CREATE TABLE ks.t (pk int, ck int, v text, PRIMARY KEY (pk, ck)) WITH cdc = {'enabled': true};"
STREAM = "0x4a00000000000000b1c2d3e4f0000011"
HEADER = (
    "cdc$stream_id,cdc$time,cdc$batch_seq_no,cdc$deleted_v,cdc$end_of_batch,cdc$operation,cdc$ttl,ck,pk,v\n"
)


def time(second, tail="9c31-5d0e7a42b6f8"):
    ticks = f"{0x01F11544A5588F80 + second * 10**7:015x}"
    return f"{ticks[7:]}-{ticks[3:7]}-1{ticks[:3]}-{tail}"


def line(second, op, ck="", v="", seq=0, last="True", **more):
    return f"{STREAM},{time(second, **more)},{seq},,{last},{op},,{ck},7,{v}\n"
