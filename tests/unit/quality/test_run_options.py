"""Images that a run's options turn on are checked as those of a table's own options are."""

from tests.support.reading import read

ROWS = "k,v,cdc$writetime\n1,7,10\n1,8,20\n"


def test_a_wrong_pre_image_is_noticed_in_a_table_that_was_created_without_cdc():
    table = "CREATE TABLE ks.t (k int PRIMARY KEY, v int);"
    staged = read(table, {"rows.csv": ROWS}, table="ks.t", preimage="full").staged["ks.t"]

    def spoil(rows):
        next(row for row in rows if row["cdc$operation"] == 0)["v"] = 6

    assert staged.broken() == {}
    assert list(staged.edited(spoil).broken()) == ["pre_image_continues_history"]
