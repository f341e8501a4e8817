"""ScyllaDB-format CDC logs from CQL writes.

The names in `__all__`, here, in `cdclog.airflow` and in `cdclog.expectations`, are public.
The rest is private.
"""

from cdclog.api import (
    acknowledge,
    add_generation,
    audit,
    changes,
    dismiss_rejects,
    erase,
    expire,
    export,
    import_generations,
    list_generations,
    list_rejects,
    log_dataframe,
    relocate,
    repair,
    retry_rejects,
    revert,
    run,
    show,
    simulate,
    state,
    state_dataframe,
    status,
    verify,
)
from cdclog.errors import CdclogError, InputError, PlatformError, QualityError

__all__ = [
    "CdclogError",
    "InputError",
    "PlatformError",
    "QualityError",
    "acknowledge",
    "add_generation",
    "audit",
    "changes",
    "dismiss_rejects",
    "erase",
    "expire",
    "export",
    "import_generations",
    "list_generations",
    "list_rejects",
    "log_dataframe",
    "relocate",
    "repair",
    "retry_rejects",
    "revert",
    "run",
    "show",
    "simulate",
    "state",
    "state_dataframe",
    "status",
    "verify",
]
