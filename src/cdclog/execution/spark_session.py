"""Starts Spark for a warehouse, quietly."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from pyspark import SparkConf
from pyspark.sql import SparkSession

from cdclog import py4j_bridge
from cdclog.execution import daemon, spark_launch
from cdclog.filesystem import for_spark
from cdclog.iceberg.catalog import spark_properties
from cdclog.iceberg.identifiers import CATALOG, CATALOG_CONF
from cdclog.warehouse import Warehouse

# Spark sizes an Arrow batch after each row, and walks back over a list column's nulls to do so. With a
# collection that is seldom written, a batch's cost grows with the square of this.
_ARROW_BATCH_ROWS = "2048"
_MAX_LOG_BYTES = 10 * 2**20

_SESSIONS: WeakKeyDictionary[Warehouse, dict[str, SparkSession]] = WeakKeyDictionary()  # by storage

logger = logging.getLogger(__name__)

# The results depend on these, so they are set on our own session whatever the cluster's defaults are.
_SQL_CONF = {
    "spark.sql.caseSensitive": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
}


def log_file(warehouse: Warehouse) -> Path:
    return warehouse.root / "logs" / "spark.log"


def session(warehouse: Warehouse, quick_start: bool = False) -> SparkSession:
    """The warehouse's own, on the process's one Spark application, which is started if need be."""
    sessions = _SESSIONS.setdefault(warehouse, {})
    if warehouse.storage not in sessions:
        sessions[warehouse.storage] = _new_session(warehouse, quick_start)
    return sessions[warehouse.storage]


def _new_session(warehouse: Warehouse, quick_start: bool) -> SparkSession:
    properties = spark_properties(warehouse.catalog, warehouse.storage)
    catalog = {f"{CATALOG_CONF}.{key}": value for key, value in properties.items()}
    spark = _application(warehouse, quick_start).newSession()
    for key, value in (_SQL_CONF | {CATALOG_CONF: "org.apache.iceberg.spark.SparkCatalog"} | catalog).items():
        spark.conf.set(key, value)
    warehouse.resources.callback(_close_catalog, spark)
    return spark


def _close_catalog(spark: SparkSession) -> None:
    """Spark never does, so a program that makes many calls would use up the database's connections."""
    with suppress(Exception):  # The JVM may be gone, which must not hide how the call ended.
        catalogs = py4j_bridge.catalog_manager(spark)
        if catalogs.listCatalogs(py4j_bridge.jvm(spark).scala.Option.empty()).contains(CATALOG):
            catalogs.catalog(CATALOG).icebergCatalog().close()
            catalogs.reset()  # A caller who has a DataFrame has its session too, which may open it again.


def _application(warehouse: Warehouse, quick_start: bool) -> SparkSession:
    if py4j_bridge.has_application():
        return SparkSession.builder.getOrCreate()
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit started this process, and chose the master
        py4j_bridge.connect()
        return _build(warehouse, SparkConf().get("spark.master", ""))
    spark_launch.check_java()
    logger.info("Starting Spark (on first use it fetches 60 MB of jars)")
    master = warehouse.settings.spark_master
    if master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ["PYSPARK_PYTHON"] = sys.executable
    if quick_start:
        os.environ.update(spark_launch.quick_start_environment())
    log = log_file(warehouse)
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(name).disabled = True
    with _output_to(log) as start:
        try:
            return _build(warehouse, master)
        except Exception as error:
            raise spark_launch.launch_failure(
                log.read_bytes()[start:].decode(errors="replace"), log
            ) from error


def _build(warehouse: Warehouse, master: str) -> SparkSession:
    conf = {
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.execution.arrow.maxRecordsPerBatch": _ARROW_BATCH_ROWS,
    }
    if is_local := master.startswith("local"):
        conf |= {
            "spark.python.daemon.module": daemon.__name__,
            "spark.ui.enabled": "false",
            # Spark remembers a thousand of each for its UI, even without one.
            **dict.fromkeys(("spark.ui.retainedJobs", "spark.ui.retainedStages"), "50"),
            "spark.sql.ui.retainedExecutions": "10",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
            "spark.sql.warehouse.dir": for_spark(str(warehouse.root)),
        }
    conf |= spark_launch.launch_conf(warehouse.settings, is_local)
    spark = SparkSession.builder.master(master).appName("cdclog").config(map=dict(conf)).getOrCreate()
    if is_local:
        spark_launch.remember_jars(warehouse.settings, spark.sparkContext.getConf().get("spark.jars", ""))
    return spark


@contextmanager
def _output_to(log: Path) -> Iterator[int]:
    """Point stdout and stderr at the log for a while: a JVM started meanwhile keeps writing there."""
    log.parent.mkdir(parents=True, exist_ok=True)
    if log.exists() and log.stat().st_size > _MAX_LOG_BYTES:
        log.replace(log.with_suffix(".log.1"))
    sys.stdout.flush()
    sys.stderr.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log.open("ab") as file:
            for descriptor in saved:
                os.dup2(file.fileno(), descriptor)
            yield file.tell()
    finally:
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
