"""Random operations, casts and function calls, each for a column of some type."""

from random import Random

_V1 = "50554d6e-29bb-11e5-b345-feff819cdc9f"
_VECTOR = "(vector<float, 2>)"
_NUMBER_TYPES = ["tinyint", "smallint", "int", "bigint", "varint", "float", "double", "decimal"]
_INTEGERS = ["0", "1", "-1", "2", "3", "-7", "10", "100", "127", "-128"]
_LARGE = ["32767", "2147483647", "-2147483648", "9007199254740993", "9223372036854775807", "1" + "0" * 30]
_FRACTIONS = ["0.5", "-2.5", "1.50", "0.1", "0.0", "-0.0", "1e3", "1e-7", "12345678.9", "1." + "3" * 25]
_TEXTS = ["''", "'a'", "'hello'", "'it''s'", "(text)'żółw'"]
_DAYS = ["'2024-01-31'", "'2024-02-29'", "'2026-03-01'", "'1970-01-01'"]
_INSTANTS = [*_DAYS, "'2026-03-31 23:59:59.999+0200'", "1772352000120"]
_DURATIONS = ["1d", "-1d", "1mo", "-13mo", "1y", "2w", "1mo1d", "90m", "1ms", "1us", "0s"]
# Only real addresses, as Cassandra would look up any other text as a host name.
_OTHERS = ["true", _V1, f"(uuid){_V1}", "(time)'08:30:00.5'", "(inet)'10.0.0.1'", "(inet)'2001:db8::8'"]

TYPES = [*_NUMBER_TYPES, "text", "ascii", "timestamp", "date", "blob"]


def expressions(seed, type_name, count):
    maker = _Maker(Random(f"{seed} {type_name}"))
    kind = {"text": maker.text, "ascii": maker.text, "timestamp": maker.instant, "date": maker.instant}
    make = maker.blob if type_name == "blob" else kind.get(type_name, lambda n: maker.number(n, type_name))
    return list(dict.fromkeys(make(maker.rng.randint(1, 3)) for _ in range(count)))


class _Maker:
    def __init__(self, rng):
        self.rng = rng

    def _one(self, *makers):
        return self.rng.choice(makers)()

    def _literal(self, name):
        fractions = [*_FRACTIONS, "NaN", "-Infinity"][: 10 if name == "decimal" else None]
        large = _LARGE[: [0, 1, 3, 5, 6, 6, 6, 6][_NUMBER_TYPES.index(name)]]
        return self.rng.choice(_INTEGERS + large + fractions * (name in ("float", "double", "decimal")))

    def _typed(self, name):
        return f"({name}){self._literal(name)}"

    def _printable(self):
        """Before Java 19, a large float can be written with a digit too many."""
        name = self.rng.choice(_NUMBER_TYPES)
        return f"(float){self.rng.choice(_INTEGERS + _FRACTIONS)}" if name == "float" else self._typed(name)

    def number(self, depth, name, strays=0.3):
        """`strays` is the chance that it is made for another type than the named one."""
        rng = self.rng
        own = name if rng.random() >= strays else rng.choice(_NUMBER_TYPES[: _NUMBER_TYPES.index(name) + 2])
        if not depth:
            return "null" if rng.random() < 0.02 else rng.choice([self._literal, self._typed])(own)

        def part():
            """An inner operation has a hint, without which Cassandra would pick its type by a hash code."""
            inner = rng.randrange(depth)
            return f"({own})({self.number(inner, own, strays=0)})" if inner else self.number(0, own)

        def chain():
            """So small that any integer type gives the same."""
            return " ".join(f"{rng.choice('+-*/%')} {rng.randint(1, 3)}" for _ in range(4))[2:]

        def items():
            return f"(list<{own}>)[{', '.join(self._literal(own) for _ in range(rng.randrange(4)))}]"

        return self._one(
            *[lambda: f"{part()} {rng.choice('+-*/%')} {part()}"] * 4,
            lambda: f"({part()} {rng.choice('+-*/%')} {part()})",
            lambda: f"-({part()})",
            chain if name in _NUMBER_TYPES[:3] else part,
            lambda: f"CAST({self._printable()} AS {own})",
            lambda: f"{rng.choice(['abs', 'round'])}({part()})",
            lambda: (
                f"{rng.choice(['exp', 'log', 'log10'])}(({own}){rng.choice(['-1', '2', '3', '7', '20'])})"
            ),
            lambda: f"collection_{rng.choice(['min', 'max', 'sum', 'avg', 'count'])}({items()})",
            lambda: f"mask_{rng.choice(['null', 'default'])}({self._typed(own)})",
        )

    def text(self, depth):
        rng = self.rng
        if not depth:
            return rng.choice(_TEXTS)

        def scalar():
            dated = [f"(timestamp){rng.choice(_INSTANTS)}", f"(date){rng.choice(_DAYS)}"]
            return rng.choice([self._printable(), rng.choice(_OTHERS + dated)])

        def sides():
            return ", ".join(rng.choice(["0", "1", "2", "-1", "null"]) for _ in range(2))

        return self._one(
            lambda: f"(text)({self.text(depth - 1)}) + {self.text(0)}",
            lambda: f"{self.text(0)} + {self.text(0)}",
            lambda: f"CAST({scalar()} AS {rng.choice(['text', 'ascii'])})",
            lambda: f"mask_{rng.choice(['inner', 'outer'])}({self.text(0)}, {sides()})",
            lambda: f"mask_inner({self.text(0)}, {sides()}, {self.text(0)})",
            lambda: f"mask_replace({self.text(0)}, {self.text(0)})",
            lambda: f"to_json({rng.choice(['map_keys', 'map_values'])}({{2: 'a', 1: 'b'}}))",
            lambda: f"to_json(mask_default({rng.choice(_OTHERS[:4] + _TEXTS)}))",
        )

    def instant(self, depth):
        rng = self.rng
        if not depth:
            return rng.choice([f"(date){rng.choice(_DAYS)}", f"(timestamp){rng.choice(_INSTANTS)}", *_DAYS])
        return self._one(
            *[lambda: f"{self.instant(depth - 1)} {rng.choice('+-')} {rng.choice(_DURATIONS)}"] * 3,
            lambda: f"floor({self.instant(0)}, {rng.choice(_DURATIONS)})",
            lambda: f"floor({_V1}, {rng.choice(_DURATIONS)}, '2001-02-03')",
            lambda: f"CAST({_V1} AS {rng.choice(['date', 'timestamp'])})",
            lambda: f"to_date((timestamp){rng.choice(_INSTANTS)} + {rng.choice(_DURATIONS)})",
        )

    def blob(self, depth):
        rng = self.rng
        name, vector = rng.choice(_NUMBER_TYPES), rng.choice(["[0, 0]", "[0, 4]", "[-2, 0]"])
        measure = rng.choice(["cosine", "euclidean", "dot_product"])
        return self._one(
            lambda: f"{self._typed(name)} {rng.choice('+-*/')} {self._typed(rng.choice(_NUMBER_TYPES[:5]))}",
            lambda: f"mask_hash({self.text(depth - 1)})",
            lambda: f"mask_hash({self._typed(name)}, '{rng.choice(['MD5', 'SHA-512', 'sha3-256', 'none'])}')",
            lambda: f"token({self.number(depth - 1, 'int')})",
            lambda: f"similarity_{measure}({_VECTOR}{vector}, {_VECTOR}[0, 2])",
            lambda: f"duration_as_blob(blob_as_duration(duration_as_blob({rng.choice(_DURATIONS)})))",
        )
