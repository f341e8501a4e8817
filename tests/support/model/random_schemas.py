"""Random types, values and tables."""

from tests.support.model.datatypes import COLLECTIONS, ListOf, MapOf, Scalar, SetOf, TupleOf, Udt, VectorOf
from tests.support.model.schema import Column, Table
from tests.support.model.values import SCALARS


class RandomSchemas:
    """Makes tables, and keeps each type to a few values so that writes collide."""

    def __init__(self, rng):
        self.rng = rng
        self.udts = []  # each after the ones that it contains
        self._pools = {}

    def table(self, name):
        rng = self.rng
        compact = rng.random() < 0.1
        partition_key = [Column(f"p{n}", self._type(ordered=True)) for n in range(rng.choice([1, 1, 2]))]
        clustering_key = [
            Column(f"c{n}", self._type(ordered=True), descending=rng.random() < 0.4)
            for n in range(rng.choice([0, 1, 1, 2, 2, 3]))
        ]
        statics = rng.choice([0, 0, 1, 2]) if clustering_key and not compact else 0
        regulars = rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 3, 4])
        if compact:
            regulars = 1 if clustering_key else max(regulars, 1)
        columns = [self._column(f"s{n}", compact, static=True) for n in range(statics)]
        columns += [self._column(f"v{n}", compact, static=False) for n in range(regulars)]
        return Table(
            name,
            tuple(partition_key),
            tuple(clustering_key),
            tuple(columns),
            preimage=rng.choice(["false", "true", "true", "full", "full"]),
            postimage=rng.random() < 0.7,
            delta="keys" if rng.random() < 0.1 else "full",
            default_ttl=rng.choice([0, 0, 0, 0, 2]),
            compact=compact,
        )

    def _column(self, name, compact, static):
        if compact or self.rng.random() < 0.45:
            return Column(name, self._type(), static)
        # Lists have the most operations, so they get a double share.
        datatype = self._composite(self.rng.choice([ListOf, *COLLECTIONS]), ordered=False, depth=1)
        return Column(name, datatype, static, multicell=True)

    def _type(self, ordered=False, depth=0):
        if depth < 3 and self.rng.random() < 0.22:
            return self._composite(self.rng.choice([*COLLECTIONS, TupleOf, VectorOf]), ordered, depth + 1)
        return Scalar(self.rng.choice([name for name in SCALARS if not (ordered and name == "duration")]))

    def _composite(self, kind, ordered, depth):
        if kind is VectorOf:
            return VectorOf(Scalar(self.rng.choice(["float", "int", "text"])), self.rng.randint(1, 3))
        if kind is ListOf:
            return ListOf(self._type(ordered, depth))
        if kind is SetOf:
            return SetOf(self._type(True, depth))
        if kind is MapOf:
            return MapOf(self._type(True, depth), self._type(ordered, depth))
        children = tuple(self._type(ordered, depth) for _ in range(self.rng.randint(1, 3)))
        if kind is TupleOf:
            return TupleOf(children)
        self.udts.append(Udt(f"u{len(self.udts)}", children))
        return self.udts[-1]

    def pool(self, datatype):
        """The two or three values of this type that the scenario keeps coming back to."""
        if datatype not in self._pools:
            if isinstance(datatype, Scalar):
                catalogue = SCALARS[datatype.name]
                self._pools[datatype] = self.rng.sample(catalogue, min(3, len(catalogue)))
            else:
                self._pools[datatype] = [self.fresh(datatype) for _ in range(3)]
        return self._pools[datatype]

    def pick(self, datatype, nulls=0.0):
        return None if self.rng.random() < nulls else self.rng.choice(self.pool(datatype))

    def fresh(self, datatype):
        """A composite value made of pooled parts."""
        size = self.rng.choice([0, 1, 1, 2, 2, 3])
        match datatype:
            case ListOf(part) | SetOf(part):
                return datatype.of([self.pick(part) for _ in range(size)])
            case MapOf(key, item):
                return datatype.of_elements({self.pick(key): self.pick(item) for _ in range(size)})
            case VectorOf(item, length):
                return datatype.of([self.pick(item) for _ in range(length)])
            case TupleOf(children):
                return datatype.of([self.pick(child, nulls=0.15) for child in children])
        keys = self.rng.sample(datatype.keys, self.rng.randint(1, len(datatype.keys)))
        return datatype.of_elements({k: self.pick(datatype.children[k.order], nulls=0.15) for k in keys})
