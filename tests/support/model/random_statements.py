"""Random statements against one table."""

from dataclasses import replace

from tests.support.model.datatypes import ListOf, MapOf, SetOf, Udt, has_duration
from tests.support.model.statements import Action, Condition, Edit, Relation, Statement
from tests.support.model.values import integer, text

_INTEGERS, _TEXTS = ("tinyint", "smallint", "int", "bigint", "varint"), ("text", "ascii")
_PATTERNS = ["", "%", "_", "a%", "%b", "%'%", "_%_", "%\\"]


class RandomStatements:
    """Makes statements without timestamps."""

    def __init__(self, schemas, table, by_index):
        self.rng, self.values, self.table, self.by_index = schemas.rng, schemas, table, by_index
        self._keys = {column: self._key_pool(column) for column in table.partition_key + table.clustering_key}

    def _key_pool(self, column):
        pool = self.values.pool(column.type)
        if column in self.table.partition_key or self.table.compact:
            pool = [value for value in pool if value.raw]  # these keys may not be empty
        if column in self.table.partition_key:
            # NaN and the infinities are all null in JSON, where their partitions could not be told apart.
            pool = list({value.json: value for value in pool}.values())[:2]
        return pool

    def _key(self, column):
        # Skewed, or a table with three clustering columns would seldom see a row twice.
        pool = self._keys[column]
        return pool[0] if self.rng.random() < 0.6 else self.rng.choice(pool)

    def _equalities(self, columns, allow_in):
        return tuple(
            Relation((column,), "IN", self._several_keys([column]))
            if allow_in and self.rng.random() < 0.12
            else Relation((column,), "=", ((self._key(column),),))
            for column in columns
        )

    def _any_key(self, columns):
        return tuple(self.rng.choice(self._keys[column]) for column in columns)

    def _several_keys(self, columns):
        return tuple(self._any_key(columns) for _ in range(self.rng.randint(1, 3)))

    def partition(self, allow_in=False):
        return self._equalities(self.table.partition_key, allow_in)

    def statement(self, partition=None, conditional=False):
        """A conditional statement addresses exactly one row."""
        makers = {self._insert: 6, self._delete_row: 2}
        if self.table.columns:
            makers |= {self._update: 10, self._delete_columns: 3}
        if not conditional and self.table.clustering_key:
            makers |= {self._delete_range: 4, self._delete_partition: 0.5}
        [make] = self.rng.choices(list(makers), list(makers.values()))
        allow_in = not conditional and make != self._insert
        statement = make(partition or self.partition(allow_in), allow_in)
        return self._with_condition(statement) if conditional else statement

    def _ttl(self):
        return self.rng.choice([0, 1, 1, 2, 3]) if self.rng.random() < 0.35 else None

    def _some_columns(self, at_least):
        columns = self.table.columns
        return self.rng.sample(columns, self.rng.randint(at_least, len(columns)))

    def _insert(self, partition, allow_in):
        edits = [self._assignment(column) for column in self._some_columns(1 if self.table.compact else 0)]
        clustering = self._equalities(self.table.clustering_key, allow_in)
        if edits and all(edit.column.static for edit in edits) and self.rng.random() < 0.5:
            return Statement("INSERT", self.table, partition, (), tuple(edits), ttl=self._ttl())
        insert = Statement("INSERT", self.table, partition, clustering, tuple(edits), ttl=self._ttl())
        if self.rng.random() < 0.25 and all(value is None or value.finite for _, value in insert.given):
            # Members of an object have no order, so list keys must not depend on one: use the schema's.
            edits.sort(key=lambda edit: edit.column.name)
            return replace(insert, edits=tuple(edits), json_default=self.rng.choice(["NULL", "UNSET"]))
        return insert

    def _update(self, partition, allow_in):
        edits = []
        for column in self._some_columns(1):
            if column.multicell and self.rng.random() < 0.75:
                own = [self._element_edit(column) for _ in range(self.rng.choice([1, 1, 2]))]
                # A field may be set only once.
                edits += {edit.key: edit for edit in own}.values() if isinstance(column.type, Udt) else own
            else:
                edits.append(self._assignment(column))
        self.rng.shuffle(edits)
        clustering = self._row_for(edits, allow_in)
        return Statement("UPDATE", self.table, partition, clustering, tuple(edits), ttl=self._ttl())

    def _row_for(self, edits, allow_in):
        only_static = all(edit.column.static for edit in edits)
        return () if only_static else self._equalities(self.table.clustering_key, allow_in)

    def _assignment(self, column):
        return Edit(Action.ASSIGN, column, self.values.pick(column.type, nulls=0.15))

    def _index(self):
        return integer(self.rng.choice([0, 0, 0, 1, 1, 2]))

    def _element_edit(self, column):
        datatype, values = column.type, self.values
        if isinstance(datatype, Udt):
            key = self.rng.choice(datatype.keys)
            return Edit(Action.PUT, column, values.pick(datatype.children[key.order], nulls=0.3), key)
        actions = [Action.ADD, Action.ADD]
        if isinstance(datatype, ListOf):
            actions += [Action.PREPEND, Action.REMOVE_VALUES, Action.PUT] + [Action.PUT_AT] * self.by_index
        else:
            actions += [Action.REMOVE_KEYS] + [Action.PUT] * isinstance(datatype, MapOf)
        match action := self.rng.choice(actions):
            case Action.PUT:
                return Edit(action, column, values.pick(datatype.item, nulls=0.3), values.pick(datatype.key))
            case Action.PUT_AT:
                return Edit(action, column, values.pick(datatype.item, nulls=0.3), self._index())
            case Action.REMOVE_KEYS:
                return Edit(action, column, values.fresh(SetOf(datatype.key)))
        return Edit(action, column, values.fresh(datatype))

    def _delete_columns(self, partition, allow_in):
        edits = [self._deletion(column) for column in self._some_columns(1)]
        return Statement("DELETE", self.table, partition, self._row_for(edits, allow_in), tuple(edits))

    def _deletion(self, column):
        if column.multicell and self.rng.random() < 0.5:
            match column.type:
                case Udt():
                    return Edit(Action.PUT, column, key=self.rng.choice(column.type.keys))
                case MapOf() | SetOf():
                    return Edit(Action.PUT, column, key=self.values.pick(column.type.key))
                case ListOf() if self.by_index:
                    return Edit(Action.PUT_AT, column, key=self._index())
        return Edit(Action.DELETE, column)

    def _delete_row(self, partition, allow_in):
        clustering = self._equalities(self.table.clustering_key, allow_in)
        return Statement("DELETE", self.table, partition, clustering)

    def _delete_partition(self, partition, allow_in):
        return Statement("DELETE", self.table, partition)

    def _delete_range(self, partition, allow_in):
        rng, columns = self.rng, self.table.clustering_key
        lower, upper = rng.choice([">", ">="]), rng.choice(["<", "<="])
        operators = rng.choice([[lower], [upper], [lower, upper], [upper, lower]])
        if rng.random() < 0.4:
            if rng.random() < 0.15:
                operators = [rng.choice(["=", "IN"])]
            relations = tuple(self._tuple_relation(operator) for operator in operators)
        else:
            depth = rng.randrange(len(columns))
            relations = self._equalities(columns[:depth], allow_in)
            if depth == 0 or rng.random() < 0.6:
                sliced = columns[depth : depth + 1]
                relations += tuple(Relation(sliced, op, (self._any_key(sliced),)) for op in operators)
        return Statement("DELETE", self.table, partition, relations)

    def _tuple_relation(self, operator):
        columns = self.table.clustering_key[: self.rng.randint(1, 3)]
        operands = self._several_keys(columns) if operator == "IN" else (self._any_key(columns),)
        return Relation(columns, operator, operands, as_tuple=True)

    def _with_condition(self, statement):
        if statement.verb == "INSERT":
            return replace(statement, if_exists=False)
        if statement.verb == "UPDATE":
            statement = replace(statement, edits=tuple(map(self._perhaps_increment, statement.edits)))
        is_static = self.table.clustering_key and not statement.clustering
        columns = self.table.statics if is_static else self.table.columns
        if not columns or self.rng.random() < 0.3:
            return replace(statement, if_exists=True)
        conditions = [self._condition(self.rng.choice(columns)) for _ in range(self.rng.choice([1, 1, 2]))]
        return replace(statement, conditions=tuple(conditions))

    def _perhaps_increment(self, edit):
        name = edit.column.type.name
        if name not in _INTEGERS + _TEXTS or edit.value is None or self.rng.random() < 0.4:
            return edit
        subtracts = name in _INTEGERS and self.rng.random() < 0.3
        return replace(edit, action=Action.DECREMENT if subtracts else Action.INCREMENT)

    def _condition(self, column):
        key, datatype = None, column.type
        if self.rng.random() < 0.6:
            match column.type:
                case Udt():
                    key = self.rng.choice(datatype.keys)
                    datatype = datatype.children[key.order]
                case MapOf():
                    key, datatype = self.values.pick(datatype.key), datatype.item
                case ListOf():
                    key, datatype = self._index(), datatype.item
        if datatype.name in _TEXTS and self.rng.random() < 0.3:
            return Condition(column, "LIKE", (text(self.rng.choice(_PATTERNS)),), key)
        operand = self.values.pick(datatype)
        acts_as_null = column.multicell and key is None and not operand.elements
        if not has_duration(datatype) and not acts_as_null and self.rng.random() < 0.4:
            return Condition(column, self.rng.choice(["<", "<=", ">", ">="]), (operand,), key)
        operator = self.rng.choice(["=", "!=", "IN", "NOT IN"])
        count = self.rng.randint(1, 3) if operator.endswith("IN") else 1
        operands = tuple(self.values.pick(datatype, nulls=0.25) for _ in range(count))
        return Condition(column, operator, operands, key)
