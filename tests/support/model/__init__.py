"""A slow, obvious model of the CDC log, and random scripts to run it on. It shares no code with cdclog.

A request (`statements`) becomes one write per partition (`writes`), which is a list of small changes
(`changes`). `partitions` puts those in log order, and `groups` turns each timestamp's changes into log rows.
"""

from tests.support.model.partitions import replay, runnable
from tests.support.model.random_scenarios import SECOND, random_scenario, scenarios
from tests.support.model.statements import START, Scenario
from tests.support.model.writes import IndexOutOfRange

__all__ = [
    "SECOND",
    "START",
    "IndexOutOfRange",
    "Scenario",
    "random_scenario",
    "replay",
    "runnable",
    "scenarios",
]
