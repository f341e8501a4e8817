import json

import pytest

import cdclog
from cdclog import times
from cdclog.maintenance.reports_and_rejects import expire_reports_and_rejects
from tests.support.exports import records_jsonl
from tests.support.quarantine_site import parquet

SETTINGS = """
[tables."shop.orders"]
exclude = ["Card", "pin", "tags"]
[tables."shop.vault"]
ignore = true
"""
SECRET = "zq4111zq"
WITHHELD = ""

# Each with what is left of it. S stands for the secret.
STATEMENTS = {
    "INSERT INTO orders (id, card, qty) VALUES (1, 'S', 'x');": (
        "INSERT INTO orders (id, card, qty) VALUES (1, null, 'x');"
    ),
    "INSERT INTO orders (id, pin, note) VALUES (1, 'S', 'n') /* S */;": (
        "INSERT INTO orders (id, pin, note) VALUES (1, null, 'n')  ;"
    ),
    "UPDATE orders SET tags = tags + {'a', 'S'}, qty = 'x' WHERE id = 1;": (
        "UPDATE orders SET tags = null, qty = 'x' WHERE id = 1;"
    ),
    "UPDATE orders SET qty = 'x' WHERE id = 1 AND card = 'S' IF pin IN (1, $$S$$);": (
        "UPDATE orders SET qty = 'x' WHERE id = 1 AND card = null IF pin = null;"
    ),
    "DELETE tags['S'], note FROM orders WHERE id = 'x';": "DELETE tags, note FROM orders WHERE id = 'x';",
    "UPDATE orders SET crad = 'S' WHERE id = 1;": "UPDATE orders SET crad = null WHERE id = 1;",
    "UPDATE ordres SET card = 'S' WHERE id = 1;": "UPDATE ordres SET card = null WHERE id = 1;",
    """INSERT INTO orders JSON '{"id": 1.50, "CARD": "S", "qty": "it''s"}';""": (
        """INSERT INTO orders JSON '{"id": 1.50, "qty": "it''s"}';"""
    ),
    "BEGIN BATCH UPDATE vault SET word = 'S' WHERE id = 1; UPDATE orders SET qty = 'x' WHERE id = 1; "
    "APPLY BATCH;": "BEGIN BATCH UPDATE orders SET qty = 'x' WHERE id = 1; APPLY BATCH;",
    "INSERT INTO orders (id, card) VALUES (1, 2, 'S');": WITHHELD,
    "INSERT INTO orders (id, card) VALUES (1, 'a' S);": WITHHELD,
    "UPDATE orders SET card = S + 'a' WHERE id = 1;": WITHHELD,
    """INSERT INTO orders JSON '{"card": "S", ';""": WITHHELD,
    "INSRT INTO orders (id, card) VALUES (1, 'S');": WITHHELD,
    "UPDATE valut SET word = 'S' WHERE id = 1;": WITHHELD,
    "UPDATE vault SET qty = 'S' WHERE id = 1;": WITHHELD,
    "UPDATE visits SET qty = 'open WHERE n = 1; UPDATE orders SET card = 'S WHERE id = 1;": WITHHELD,
    "UPDATE visits SET qty = = 1 WHERE n = 1;": "UPDATE visits SET qty = = 1 WHERE n = 1;",
    "UPDATE orders SET size = 1 WHERE id = 1;": "UPDATE orders SET size = 1 WHERE id = 1;",
}
SET = "UPDATE orders SET card = {}, qty = {} WHERE id = {}"
LEFT = {"cql": SET.format("null", "?", "?"), "values": ["x", 1]}
RECORDS = [
    ({"cql": SET.format("?", "?", "?"), "values": ["S", "x", 1]}, LEFT),
    ({"cql": SET.format(":c", ":q", ":i"), "values": {"i": 1, "c": "S", "q": "x"}}, LEFT),
    ({"cql": SET.format("%s", "%s", "%s"), "values": ["S", "x", "1"]}, LEFT | {"values": ["x", "1"]}),
    ({"cql": SET.format("'S'", "?", "?"), "values": ["x", 1], "payload": "S"}, LEFT | {"payload": None}),
    (
        {"cql": "INSERT INTO orders JSON ?", "values": ['{"id": "x", "card": "S"}']},
        {"cql": "INSERT INTO orders JSON ?", "values": ['{"id": "x"}']},
    ),
    (
        {"batch": ["DELETE FROM vault WHERE id = 'S'", LEFT | {"cql": SET.format("'S'", "?", "?")}]},
        {"batch": [LEFT]},
    ),
    ({"cql": SET.format("?", "?", "?"), "values": ["S", 1]}, WITHHELD),
    ({"cql": SET.format("?", "?", "?"), "params": ["S", 1, 1]}, WITHHELD),
    ({"cql": 5, "values": ["S"]}, WITHHELD),
]
LOG = "cdc$stream_id,cdc$time,cdc$batch_seq_no,cdc$operation,id,"
LOG += "tags,cdc$deleted_tags,cdc$deleted_elements_tags\n"
ORDERS = {"table": "shop.orders"}
CASES = {
    "a.cql": (
        "\n".join(STATEMENTS),
        {"keyspace": "shop"},
        list(STATEMENTS.values()),
    ),
    "a.jsonl": (
        records_jsonl(*(record for record, _ in RECORDS)) + '{"cql": "UPDATE orders SET card = \'S\n',
        {"keyspace": "shop"},
        [*(left and json.dumps(left) for _, left in RECORDS), WITHHELD],
    ),
    "a.csv": (
        'id,Card,qty,pin\n1,S,3,4,5\n1,"S,""",x,\n2,,3,S\n',
        ORDERS,
        [WITHHELD, "1,,x,\n", "2,,3,\n"],
    ),
    "skipped.csv": ("1,S,x\n2,S,3\n", ORDERS | {"columns": "id,_,qty", "header": False}, ["1,,x\n"]),
    "log.csv": (LOG + "0x00,x,0,1,1,{S},,{S}\n", ORDERS, ["0x00,x,0,1,1,,,\n"]),
    "vault.csv": ("id,qty\n1,S,3\n", {"table": "shop.vault"}, [WITHHELD]),
    "header.csv": ("id,qty,S\n1,2,3\n", ORDERS, [""]),
    "a.json": (
        '{"id": 1, "after": {"card": "S"}}\n{"id": 1, "card": "S"\n{"id": 1, "card": "S", "card": "a"}\n'
        '{"id": 1.10, "card": "S"}\n{"id": 1, "pin": "S"}\n',
        ORDERS,
        ['{"id": 1}', WITHHELD, WITHHELD, '{"id": 1.10}', '{"id": 1}'],
    ),
    "named.json": (
        records_jsonl({"id": 1, "word": "S"}, {"cdc$table": "shop.orders", "id": 1, "qty": 1})
        + '{"cdc$table": "shop.vault", "id": "S"\n',
        {},
        [WITHHELD, WITHHELD],
    ),
    "a.parquet": (parquet(id=["x"], card=[SECRET]), ORDERS, ['{"id": "x"}']),
}


def deliver(site, name, **more):
    content, options, left = CASES[name]
    if isinstance(content, str):
        for word in ("INSERT", "INSRT", "SET", "VALUES", "JSON"):
            content = content.replace(word, word.replace("S", "\0"))
        content = content.replace("S", SECRET).replace("\0", "S")
    site.run(name, content, **options, **more)
    return left


def expire(site, dry_run=False):
    with site.open() as warehouse:
        return expire_reports_and_rejects(warehouse, times.now(), dry_run).redacted_rejects


@pytest.mark.parametrize("name", CASES)
def test_no_excluded_value_is_quarantined(site, name):
    site.configure(SETTINGS)
    left = deliver(site, name)
    assert site.texts() == left
    assert SECRET not in site.quoted()
    assert expire(site) == 0


@pytest.mark.parametrize("name", CASES)
def test_no_excluded_value_is_in_a_failed_runs_error(site, name):
    site.configure(SETTINGS)
    with pytest.raises(cdclog.InputError, match=name) as failure:
        deliver(site, name, on_error="fail")
    assert SECRET not in str(failure.value) + site.quoted()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("is_old", [False, True])
def test_expire_redacts_what_was_stored_before(site, name, is_old):
    left = deliver(site, name)
    if is_old:
        site.as_format_7()
    site.configure(SETTINGS)

    count = expire(site, dry_run=True)
    assert SECRET in site.quoted()
    assert expire(site) == count > 0

    assert SECRET not in site.quoted()
    assert is_old or site.texts() == left
    assert expire(site) == 0


def test_a_record_that_is_rejected_after_parsing_is_redacted(site):
    site.configure('max_future = "1h"' + SETTINGS)
    write = "UPDATE shop.orders USING TIMESTAMP 4000000000000000 SET card = {}, qty = 1 WHERE id = 1;"
    site.run("a.cql", write.format(repr(SECRET)))
    [reject] = site.rejects()
    assert reject["text"] == write.format("null")
    assert "further ahead than max_future" in reject["cause"]


def test_the_cause_stays_if_it_is_about_another_column(site):
    site.configure(SETTINGS)
    site.run("a.csv", f"id,card,qty\n1,{SECRET},many\n", table="shop.orders")
    assert site.rejects()[0]["cause"].startswith("column qty: 'many' is not")


def test_a_dropped_column_goes_and_other_broken_records_stay(site):
    broken = "UPDATE shop.orders SET qty = = 1 WHERE id = 1;"
    site.run(
        "a.cql", f"UPDATE shop.orders SET card = '{SECRET}', qty = 'x' WHERE id = 1;\n{broken}\nnonsense;"
    )
    site.alter("ALTER TABLE shop.orders DROP card;")

    assert expire(site) == 1

    assert site.texts() == [
        "UPDATE shop.orders SET card = null, qty = 'x' WHERE id = 1;",
        broken,
        "nonsense;",
    ]


def test_a_redacted_reject_is_retried_only_while_it_means_the_same(site):
    site.configure(SETTINGS)
    site.run("a.cql", f"UPDATE shop.orders SET card = '{SECRET}', size = 2 WHERE id = 1;\nUPDATE '{SECRET}';")
    site.alter("ALTER TABLE shop.orders ADD size int;")

    site.configure('[tables."shop.orders"]\nexclude = []')
    reasons = [skipped.reason.partition(":")[0] for skipped in site.retry().skipped]
    assert reasons == [
        "its value of card was redacted, and is not excluded now",
        "its text was withheld, as it may have held an excluded value",
    ]
    site.configure(SETTINGS)
    assert site.retry().retried == 1
    assert site.rows("id", "size", "card") == [(1, 2, None)]
