"""A day in a small online shop, as CQL. The same text every time."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cdclog.times import SECOND, to_micros

OPENING = to_micros("2026-03-02T08:00:00Z")
NODE_JOINS = to_micros("2026-03-02T13:00:00Z")
FEATURED_CUSTOMER = "ada"

SCHEMA = """\
CREATE KEYSPACE shop WITH replication = {'class': 'NetworkTopologyStrategy', 'replication_factor': 3};
USE shop;

CREATE TYPE address (street text, city text, postcode text);

CREATE TABLE orders (
    customer text,
    order_no int,
    tier text STATIC,
    status text,
    total decimal,
    tags set<text>,
    ship_to address,
    PRIMARY KEY (customer, order_no)
) WITH CLUSTERING ORDER BY (order_no DESC)
  AND cdc = {'enabled': true, 'preimage': 'full', 'postimage': true};

-- An item left in a cart is forgotten after half an hour.
CREATE TABLE carts (
    customer text,
    sku text,
    quantity int,
    added_at timestamp,
    PRIMARY KEY (customer, sku)
) WITH default_time_to_live = 1800
  AND cdc = {'enabled': true, 'preimage': true};
"""

_PRICES = {"kettle": 3490, "teapot": 2250, "mug": 890, "green-tea": 640, "espresso": 1175, "grinder": 5900}
_STREETS = ("Mill Lane", "Station Road", "Harbour Street", "King's Walk", "Orchard Close")
_CITIES = (("Leeds", "LS1"), ("Bristol", "BS8"), ("Glasgow", "G12"), ("Cardiff", "CF10"))
_NEXT_STATUS = {"placed": "paid", "paid": "shipped", "shipped": "delivered"}

# One customer's day is scripted, so that the demo can show it. Each entry starts with its minute.
_FEATURED = (
    (
        62,
        "INSERT INTO orders (customer, order_no, status, total, tags) "
        "VALUES ('ada', 1, 'placed', 34.90, {{'gift'}}) {using};",
    ),
    (
        65,
        "UPDATE orders {using} SET status = 'paid', tags = tags + {{'express'}} "
        "WHERE customer = 'ada' AND order_no = 1;",
    ),
    (390, "UPDATE orders {using} SET status = 'shipped' WHERE customer = 'ada' AND order_no = 1;"),
    (480, "DELETE FROM orders {using} WHERE customer = 'ada' AND order_no <= 1;"),
)


def write_shop(folder: Path, actions: int = 4000) -> list[Path]:
    """Write the schema and the writes, and return the two files."""
    folder.mkdir(parents=True, exist_ok=True)
    texts = {
        "schema.cql": SCHEMA,
        "writes.cql": "USE shop;\n" + "".join(f"{line}\n" for line in _day(actions)),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    return [folder / name for name in texts]


def _day(actions: int) -> Iterator[str]:
    rng = random.Random(2026)
    customers = [_Customer(f"customer-{number:03}", rng) for number in range(120)]
    timestamps = sorted(OPENING + int(rng.random() * 10 * 3600 * SECOND) for _ in range(actions))
    lines = [(timestamp, rng.choice(customers).act(timestamp)) for timestamp in timestamps]
    for minute, text in _FEATURED:
        timestamp = OPENING + minute * 60 * SECOND
        lines.append((timestamp, text.format(using=f"USING TIMESTAMP {timestamp}")))
    return (line for _, line in sorted(lines))


@dataclass
class _Customer:
    name: str
    rng: random.Random
    cart: dict[str, int] = field(default_factory=dict)
    open_orders: dict[int, str] = field(default_factory=dict)
    orders: int = 0

    def act(self, timestamp: int) -> str:
        using, own, roll = f"USING TIMESTAMP {timestamp}", f"customer = '{self.name}'", self.rng.random()
        if roll < 0.02:
            return f"UPDATE orders {using} SET tier = '{self.rng.choice(('silver', 'gold'))}' WHERE {own};"
        if roll < 0.07 and (oldest := min(self.open_orders, default=self.orders)) > 1:
            return f"DELETE FROM orders {using} WHERE {own} AND order_no < {oldest};"
        if roll < 0.55 and self.open_orders:
            return self._follow_up(using, own)
        if roll < 0.72 and self.cart:
            return self._check_out(using, own)
        sku = self.rng.choice(list(_PRICES))
        if sku in self.cart and roll > 0.9:
            del self.cart[sku]
            return f"DELETE FROM carts {using} WHERE {own} AND sku = '{sku}';"
        self.cart[sku] = self.cart.get(sku, 0) + 1
        values = f"'{self.name}', '{sku}', {self.cart[sku]}, toTimestamp(now())"
        return f"INSERT INTO carts (customer, sku, quantity, added_at) VALUES ({values}) {using};"

    def _street(self) -> str:
        return f"{self.rng.randint(1, 99)} {self.rng.choice(_STREETS)}".replace("'", "''")

    def _check_out(self, using: str, own: str) -> str:
        pence = sum(_PRICES[sku] * quantity for sku, quantity in self.cart.items())
        self.cart.clear()
        self.orders += 1
        self.open_orders[self.orders] = "placed"
        city, postcode = self.rng.choice(_CITIES)
        address = f"{{street: '{self._street()}', city: '{city}', postcode: '{postcode}'}}"
        tags = self.rng.choice(("{'web'}", "{'app'}", "{'web', 'gift'}"))
        total = f"{pence // 100}.{pence % 100:02}"
        return (
            f"BEGIN BATCH {using}\n"
            "  INSERT INTO orders (customer, order_no, status, total, tags, ship_to)\n"
            f"    VALUES ('{self.name}', {self.orders}, 'placed', {total}, {tags}, {address});\n"
            f"  DELETE FROM carts WHERE {own};\n"
            "APPLY BATCH;"
        )

    def _follow_up(self, using: str, own: str) -> str:
        number = self.rng.choice(list(self.open_orders))
        status, roll = self.open_orders[number], self.rng.random()
        if roll < 0.15 and status != "shipped":
            change = self.rng.choice(("tags = tags + {'express'}", "tags = tags - {'gift'}"))
        elif roll < 0.22 and status != "shipped":
            change = f"ship_to.street = '{self._street()}'"
        else:
            self.open_orders[number] = status = _NEXT_STATUS[status]
            change = f"status = '{status}'"
            if status not in _NEXT_STATUS:
                del self.open_orders[number]
        return f"UPDATE orders {using} SET {change} WHERE {own} AND order_no = {number};"
