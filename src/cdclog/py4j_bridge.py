"""Every use of PySpark's private attributes. It has no public way to reach the JVM."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.sql import SparkSession


def has_application() -> bool:
    """`SparkSession.getActiveSession` knows only this thread's session, and no bare context."""
    return SparkContext._active_spark_context is not None


def has_stopped() -> bool:
    """Whether there was an application, and it or its JVM is gone."""
    context = SparkContext._active_spark_context
    try:
        return bool(context and context._jsc.sc().isStopped())
    except (OSError, Py4JError):
        return True


def collect_garbage() -> None:
    """Only then does Spark remove old shuffles and broadcasts, and the JVM give back heap."""
    gc.collect()
    if jvm := SparkContext._jvm:
        jvm.System.gc()


def connect() -> None:
    """Attach to spark-submit's JVM, whose settings `SparkConf` can then read."""
    SparkContext._ensure_initialized()


def jvm(spark: SparkSession) -> Any:
    return spark._jvm


def catalog_manager(spark: SparkSession) -> Any:
    return spark._jsparkSession.sessionState().catalogManager()


@contextmanager
def active_session(spark: SparkSession) -> Iterator[Any]:
    """The Java session, as this thread's active one for a while."""
    sessions = jvm(spark).org.apache.spark.sql.SparkSession
    active = sessions.getActiveSession()
    sessions.setActiveSession(spark._jsparkSession)
    try:
        yield spark._jsparkSession
    finally:
        sessions.setActiveSession(active.get() if active.isDefined() else None)


def java_causes(error: Exception) -> list[str]:
    """A Java exception and its causes, outermost first. PySpark wraps some kinds in classes of its own."""
    cause, found = getattr(error, "java_exception", None) or getattr(error, "_origin", None), []
    while cause:
        state = (
            f" [SQLSTATE {cause.getSQLState()}]"
            if "getSQLState" in dir(cause) and cause.getSQLState()
            else ""
        )
        found.append(f"{cause.getClass().getSimpleName()}: {cause.getMessage()}{state}")
        cause = cause.getCause()
    return found
