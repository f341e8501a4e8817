import json
import struct
from datetime import date
from unittest import mock

import pytest

from cdclog.pipeline.rejects.removal import remove_erased
from cdclog.sources.bad_records import Origin
from cdclog.sources.rejects.stored import Reject
from cdclog.sources.splits import Content, Layout
from tests.support.exports import records_jsonl
from tests.support.quarantine_site import parquet

# As the native protocol serializes them: an int, and a composite of text and a date.
ORDER = struct.pack(">i", 42)
VISIT = (
    b"\0\3a,b\0" + b"\0\4" + struct.pack(">I", 2**31 + (date(2024, 1, 25) - date(1970, 1, 1)).days) + b"\0"
)

# Each is made once for the erased key, and once for another.
STATEMENTS = [
    "INSERT INTO orders (qty, id) VALUES ('x', K);",
    "INSERT INTO shop.orders (id, colour) VALUES (K, 1);",
    "INSERT INTO orders (id, note) VALUES (K, 'a' 'b');",
    "INSERT INTO orders (id, note) VALUES (K, 'a', 'b');",
    "INSERT INTO orders (id, qty) VALUES (K, #);",
    "UPDATE orders USING TTL -1 SET tags = {'where', 'id = 1'} WHERE id = K;",
    "UPDATE orders SET qty = = 1 WHERE id IN (1, K) IF qty = 42;",
    "DELETE colour FROM orders WHERE id = (int) K;",
    """INSERT INTO orders JSON '{"qty": "x", "id": K}';""",
    """INSERT INTO orders JSON '{"id": K, "qty": ';""",
]
RECORDS = [
    '{"cql": "UPDATE orders SET qty = ? WHERE id = ?", "values": ["x", K]}',
    '{"cql": "UPDATE orders SET qty = :q WHERE id IN :i", "values": {"q": "x", "i": [1, K]}}',
    '{"cql": "UPDATE orders SET qty = %s WHERE id = %s", "values": ["x", K]}',
    '{"cql": "UPDATE orders SET qty = 1 WHERE id = K", "timestamp": "never"}',
    '{"cql": "UPDATE orders SET qty = 1 WHERE id = K", "timestamp": ',
]
ORDERS = {"table": "shop.orders"}
CASES = {
    "a.cql": ("", STATEMENTS, {"keyspace": "shop"}),
    "a.jsonl": ("", RECORDS, {"keyspace": "shop"}),
    "shop.orders.csv": ("id,qty\n", ["K,x", '"K",x', "K,1,2"], ORDERS),
    "shop.orders.json": ("", ['{"ID": "K", "qty": "x"}', '{"id": K, "colour": 1}', '{"id": K, "qty'], ORDERS),
    "shop.orders.log.csv": (
        "cdc$stream_id,cdc$time,cdc$batch_seq_no,cdc$operation,id,qty,cdc$deleted_qty\n",
        ["0x00,x,0,1,K,1,"],
        ORDERS,
    ),
}


def erase(site, key=ORDER, table="shop.orders", before_run=100, dry_run=False):
    with site.open() as warehouse:
        found = warehouse.state.published().schema.tables[table]
        return remove_erased(warehouse, found, lambda given: given == key, before_run, dry_run)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("is_old", [False, True])
def test_the_partitions_records_go_and_the_others_stay(site, name, is_old):
    header, records, options = CASES[name]
    own, others = ([record.replace("K", key) for record in records] for key in ("42", "43"))
    site.run(name, header + "".join(f"{record}\n" for record in own + others), **options)
    if is_old:
        site.as_format_7()

    assert erase(site, dry_run=True).removed == len(own)
    assert len(site.texts()) == 2 * len(own)
    found = erase(site)

    assert (found.removed, found.unreadable) == (len(own), 0)
    assert sorted(text.strip() for text in site.texts()) == sorted(other.strip() for other in others)
    assert erase(site).removed == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'qty,day,n,site\nx,25/01/2024,1,"a,b"\nx,26/01/2024,1,"a,b"\n'),
        ("a.parquet", parquet(site=["a,b"] * 2, day=[date(2024, 1, 25), date(2024, 1, 26)], n=["x"] * 2)),
        (
            "a.cql",
            "".join(
                f"DELETE FROM visits WHERE day = '2024-01-{d}' AND site = 'a,b' AND n = 'x';"
                for d in (25, 26)
            ),
        ),
    ],
    ids=["csv", "parquet", "cql"],
)
def test_a_composite_key_is_read_as_its_file_writes_it(site, name, content):
    site.run(name, content, table="shop.visits")
    assert erase(site, VISIT, "shop.visits").removed == 1
    [left] = site.texts()
    assert "26" in left


def test_a_clusters_row_is_found(site):
    run = site.run("a.cql", "nonsense;").run
    origin = Origin(Layout(Content.LOG, "cluster", "shop.orders"), 1, 1, 0)
    rows = [json.dumps({"id": key, "qty": "0x00"}) for key in ("0x0000002a", "0x0000002b")]
    rejects = (Reject("scylla://db/shop.orders", 1, 1, "bad", row, origin) for row in rows)
    next(site.root.glob(f"rejects/{run}/*")).write_bytes(b"".join(reject.to_json() for reject in rejects))
    assert (erase(site).removed, site.texts()) == (1, rows[1:])


def test_a_batch_keeps_its_other_partitions(site):
    own, other = (
        "UPDATE shop.orders SET qty = 'planted' WHERE id = 42",
        "DELETE FROM shop.vault WHERE id = 42",
    )
    site.run("a.cql", f"BEGIN BATCH {own}; {other}; APPLY BATCH;")
    site.run("a.jsonl", records_jsonl({"batch": [own, other]}))

    assert erase(site).removed == 2

    assert site.texts() == [f"BEGIN BATCH {other}; APPLY BATCH;", json.dumps({"batch": [{"cql": other}]})]
    assert "planted" not in site.quoted()


def test_keys_that_do_not_parse_are_counted_unless_they_are_another_tables(site):
    site.run(
        "a.cql", "DELETE FROM shop.orders WHERE id = 'x';\nDELETE FROM shop.vault WHERE id = 'x';\nnonsense;"
    )
    site.run("a.csv", "qty,id\n1,2,42\n", table="shop.orders")

    found = erase(site)

    assert (found.removed, found.unreadable) == (0, 3)
    assert [place.split("/")[-1].split(":")[:2] for place in found.places] == [
        ["a.cql", "1"],
        ["a.cql", "3"],
        ["a.csv", "2"],
    ]


def test_later_runs_rejects_stay(site):
    site.run("a.cql", "UPDATE shop.orders SET qty = 'x' WHERE id = 42;")
    later = site.run("b.cql", "UPDATE shop.orders SET qty = 'y' WHERE id = 42;").run
    erase(site, before_run=later)
    assert [reject["run"] for reject in site.rejects()] == [later]


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "step",
    [
        "cdclog.filesystem._fsync",
        "cdclog.pipeline.rejects.editing.chain",
        "cdclog.pipeline.rejects.editing._forget_causes",
        "cdclog.pipeline.report.write_report",
    ],
)
def test_a_killed_erasure_is_finished_by_the_next(site, step):
    write = "UPDATE shop.orders SET qty = '{}' WHERE id = {};"
    site.run("a.cql", write.format("other", 1) + write.format("planted", 42))
    [file] = site.root.glob("rejects/*/*")
    file.with_name(f".{file.name}.1234").write_text(file.read_text())  # as a task that was killed leaves

    with mock.patch(step, side_effect=Killed), pytest.raises(Killed):
        erase(site)
    erase(site)

    assert "planted" not in site.quoted()
    assert (site.texts(), list(file.parent.iterdir())) == ([write.format("other", 1)], [file])
