"""Random scripts: a schema, and requests whose timestamps are made to collide."""

from dataclasses import replace
from random import Random

from hypothesis import strategies as st

from tests.support.model.random_schemas import RandomSchemas
from tests.support.model.random_statements import RandomStatements
from tests.support.model.statements import START, Request, Scenario

SECOND = 1_000_000


def scenarios(reorderable=False):
    """A Hypothesis strategy. It draws only a seed, because drawing each choice is many times slower."""
    return st.builds(random_scenario, st.integers(0, 2**64), st.just(reorderable))


def random_scenario(seed, reorderable=False):
    """A scenario in which only a list index can be invalid; `runnable` removes those requests.

    A reorderable one is always valid, and means the same in any order: every request has its own
    timestamps, none is conditional, and none edits a list by index.
    """
    rng = Random(seed)
    schemas = RandomSchemas(rng)
    tables = [schemas.table(name) for name in ["ks.t", "ks.other"][: rng.choice([1, 1, 1, 2])]]
    makers = [RandomStatements(schemas, table, by_index=not reorderable) for table in tables]
    first = len(schemas.udts) + len(tables)
    source = _RandomRequests(rng, makers, reorderable)
    requests = []
    for number in range(first, first + rng.randint(3, 24)):
        is_repeat = requests and rng.random() < 0.08
        requests.append(rng.choice(requests) if is_repeat else source.request(START + 2 * number))
    return Scenario(tuple(tables), tuple(requests), tuple(schemas.udts))


class _RandomRequests:
    def __init__(self, rng, makers, reorderable):
        self.rng, self.makers, self.reorderable = rng, makers, reorderable
        # Whole seconds apart, like the TTLs, so that writes land on the instant that a cell expires.
        self.seconds = rng.choice([[0], [-1, 0], [-2, -1, 0, 0, 1], [-3, -2, -1, 0, 1, 2]])
        self.anchor = START + 2 * rng.randint(2, 12)

    def request(self, default_timestamp):
        rng = self.rng
        size = rng.choice([1, 1, 1, 1, 2, 2, 3, 5])
        batch = rng.choice(["BATCH", "UNLOGGED BATCH"]) if size > 1 or rng.random() < 0.05 else None
        if not self.reorderable and rng.random() < 0.2:
            return Request(self._conditional(size), batch)
        statements = [rng.choice(self.makers).statement() for _ in range(size)]
        if not self.reorderable and rng.random() < 0.2:
            return Request(tuple(statements), batch)
        if batch and rng.random() < 0.5:
            return Request(tuple(statements), batch, self._timestamp(default_timestamp))
        stamped = [
            replace(statement, timestamp=self._timestamp(default_timestamp))
            if self.reorderable or rng.random() < 0.9
            else statement
            for statement in statements
        ]
        return Request(tuple(stamped), batch)

    def _conditional(self, size):
        """Statements on one partition. IN is refused here, even in those without a condition."""
        maker = self.rng.choice(self.makers)
        partition = maker.partition()
        statements = [maker.statement(partition, conditional=True)]
        while len(statements) < size:
            statement = maker.statement(partition, conditional=self.rng.random() < 0.2)
            if all(relation.operator != "IN" for relation in statement.clustering):
                statements.insert(self.rng.randint(0, len(statements)), statement)
        return tuple(statements)

    def _timestamp(self, default_timestamp):
        rng = self.rng
        near = self.anchor if rng.random() < 0.7 else default_timestamp + rng.choice([-2, 0, 2])
        return near + rng.choice(self.seconds) * SECOND + rng.choice([-1, 0, 0, 1])
