"""Keeps excluded values out of what planning says about a file."""

import re

from cdclog.engine.exclusion import excluded_columns
from cdclog.sources.base import PlanningContext

# As `excerpt` quotes text. A delimiter or a decimal mark is no value.
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:\W|\\t)'|(?P<value>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"))""")


def without_values(context: PlanningContext, file: str, table: str | None, warnings: list[str]) -> list[str]:
    """For a file of this table, or of any. If it is misread, any of its cells may be an excluded one."""
    if not (warnings and _keeps_out(context, table)):
        return warnings

    def masked(warning: str) -> str:
        name, text = (file, warning[len(file) :]) if warning.startswith(file) else ("", warning)
        return name + _QUOTED.sub(lambda found: "..." if found["value"] else found[0], text)

    return list(map(masked, warnings))


def _keeps_out(context: PlanningContext, name: str | None) -> bool:
    settings, published = context.warehouse.settings, context.warehouse.state.published()
    for table in (own for own in context.planner.schema.tables.values() if name in (None, own.full_name)):
        options = settings.table_options(table.full_name, published.stored(table).options)
        if options.ignore or excluded_columns(table, options):
            return True
    return False
