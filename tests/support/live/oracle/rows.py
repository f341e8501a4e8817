"""Rows of `SELECT JSON` in a form in which equal means the same value, spelled the same way.

It forgives only the spellings that docs/log.md lists.
"""

import ipaddress
import json
import struct

from tests.support.model.datatypes import ListOf, MapOf, Scalar, SetOf, TupleOf, Udt, VectorOf

_NOT_FINITE = ("null", "NaN", "Infinity", "-Infinity")


class Number(str):
    """Its digits, which differ from the string of the same digits."""

    def __eq__(self, other):
        return isinstance(other, Number) and str(self) == str(other)

    def __ne__(self, other):
        return not self == other

    __hash__ = str.__hash__


def _members(pairs):
    """A map's keys can repeat, as NaN and the infinities are all null. Blanks keep them apart."""
    members = {}
    for name, node in pairs:
        while name in members:
            name += " "
        members[name] = node
    return members


def load(text):
    return json.loads(text, parse_int=Number, parse_float=Number, object_pairs_hook=_members)


def value(node, datatype):
    match datatype:
        case _ if node is None:
            return None
        case Scalar("float"):
            return type(node), struct.pack("f", float(node))
        case Scalar("double"):
            return type(node), struct.pack("d", float(node))
        case Scalar("inet"):
            return ipaddress.ip_address(node)
        case ListOf(item) | SetOf(item) | VectorOf(item):
            return tuple(value(child, item) for child in node)
        case TupleOf(children):
            return tuple(value(child, item) for child, item in zip(node, children, strict=True))
        case Udt(children=children):
            fields = zip(node.items(), children, strict=True)
            return tuple((name, value(child, item)) for (name, child), item in fields)
        case MapOf(key, item):
            return tuple((_map_key(k, key), value(child, item)) for k, child in node.items())
    return node


def _map_key(text, datatype):
    if isinstance(datatype, Scalar) and datatype.name in ("float", "double") and text.strip() in _NOT_FINITE:
        return None
    return value(text if isinstance(datatype, Scalar) else load(text), datatype)


def row(text, table):
    values = load(text)
    return json.loads(text) | {c.name: value(values[c.name], c.type) for c in table.all_columns}


def select(node, table, second, with_times=False):
    """Cassandra's rows. Its SELECT JSON fails on a list of TTLs that has a null, so those come apart."""
    found = [row(text, table) for text in node.select_json("SELECT JSON * FROM ks.t", second)]
    if not (with_times and table.columns):
        return found
    pairs = [(f"writetime({column.name})", f"ttl({column.name})") for column in table.columns]
    times = node.select(f"SELECT {', '.join(map(', '.join, pairs))} FROM ks.t", second)
    for own in times:
        for written, ttl in pairs:
            if isinstance(own[written], list):
                # A user type's null field has an entry too.
                kept = [n for n, time in enumerate(own[written]) if time is not None]
                own[written], own[ttl] = ([own[name][n] for n in kept] for name in (written, ttl))
    return [values | own for values, own in zip(found, times, strict=True)]
