"""Results of tasks, which add up field by field."""

from collections import Counter
from typing import Any, Self


class Additive:
    """For a dataclass. Sets unite, dicts add their values by key, and anything else uses its own `+`."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: added(value, getattr(other, name)) for name, value in vars(self).items()})


def added(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and not isinstance(one, Counter):
        return one | {key: one[key] + value if key in one else value for key, value in other.items()}
    return one | other if isinstance(one, set) else one + other
