"""The model's random schemas and statements, timed so that both databases must treat them alike.

Cassandra keeps expiry in whole seconds. Here writes fall in even seconds and TTLs are odd, so that no
write lands in a second in which a cell expires.
"""

from dataclasses import replace
from random import Random

from tests.support.live.oracle import differences
from tests.support.model import SECOND, START, Scenario
from tests.support.model.random_schemas import RandomSchemas
from tests.support.model.random_statements import RandomStatements
from tests.support.model.statements import Request

SECONDS = range(START // SECOND, START // SECOND + 12, 2)
_TIES = range(4)  # the microseconds that most writes share


class Statements(RandomStatements):
    def _ttl(self):
        return self.rng.choice([0, 1, 3, 5, 15, 101]) if self.rng.random() < 0.35 else None


def random_table(seed, by_index=True):
    rng = Random(seed)
    schemas = RandomSchemas(rng)
    table = replace(
        schemas.table("ks.t"),
        preimage=rng.choice(["true", "full"]),
        postimage=True,
        delta="full",
        default_ttl=rng.choice([0, 0, 0, 0, 3]),
    )
    return Statements(schemas, table, by_index)


def workload(seed, statements, conditional):
    """Conditions rule out USING TIMESTAMP, so a workload with them leaves all timing to the database."""
    maker = random_table(seed)
    make = _conditional if conditional else _Timed(maker.rng).request
    requests = {}
    while sum(len(request.statements) for request in requests.values()) < statements:
        request = make(maker)
        if not differences.of_request(request):
            requests[request.cql] = request
    return Scenario((maker.table,), tuple(requests.values()), tuple(maker.values.udts))


def _request(rng, statements):
    return Request(
        tuple(statements), rng.choice(["BATCH", "UNLOGGED BATCH"]) if len(statements) > 1 else None
    )


def _conditional(maker):
    rng = maker.rng
    size = rng.choice([1, 1, 1, 2, 3])
    if rng.random() < 0.35:
        return _request(rng, [maker.statement() for _ in range(size)])
    partition = maker.partition()
    return _request(rng, [maker.statement(partition, conditional=True) for _ in range(size)])


class _Timed:
    def __init__(self, rng):
        self._rng, self._alone, self._extended = rng, 100, set()

    def request(self, maker):
        rng = self._rng
        statements = [maker.statement() for _ in range(rng.choice([1, 1, 1, 1, 2, 2, 3, 5]))]
        second = rng.choice(SECONDS) * SECOND
        actions = {edit.action for statement in statements for edit in differences.list_edits(statement)}
        shared = second + rng.choice(_TIES)
        # Cassandra orders a list by arrival, and edits it as it stands on arrival.
        if actions.intersection(differences.READS_THE_LIST) or shared in self._extended or rng.random() < 0.3:
            self._alone += 4
            shared = second + self._alone
        if actions:
            self._extended.add(shared)
        if actions or rng.random() < 0.6:
            times = [shared] * len(statements)
        else:
            times = [shared + rng.choice([0, 1, 2]) for _ in statements]
        return _request(rng, [replace(s, timestamp=t) for s, t in zip(statements, times, strict=True)])
