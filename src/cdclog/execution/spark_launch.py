"""What Spark needs before it can start: a suitable Java, and the jars that it fetches."""

import hashlib
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cdclog.config import Settings
from cdclog.errors import PlatformError
from cdclog.filesystem import is_s3, s3_spark_conf, write_whole

ICEBERG_RUNTIME = "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0"
# An earlier patch release than Spark's, as the token provider that 4.1.3 depends on could not be fetched.
KAFKA_CONNECTOR = "org.apache.spark:spark-sql-kafka-0-10_2.13:4.1.1"
# The connector asks for these, and Spark has them.
_IN_SPARK = [
    "org.apache.hadoop:hadoop-client-runtime",
    "org.slf4j:slf4j-api",
    "org.xerial.snappy:snappy-java",
]
_JDBC_DRIVERS = {
    "jdbc:sqlite:": "org.xerial:sqlite-jdbc:3.54.1.0",
    "jdbc:postgresql:": "org.postgresql:postgresql:42.7.7",
}
# Only the parts of Amazon's SDK that Hadoop needs: the whole bundle is 600 MB, sent to every executor.
_S3_BUNDLE = "software.amazon.awssdk:bundle"
_S3_PACKAGES = (
    "org.apache.hadoop:hadoop-aws:3.4.2",
    *(f"software.amazon.awssdk:{part}:2.29.52" for part in ("s3-transfer-manager", "apache-client", "sts")),
)
_PACKAGES = "spark.jars.packages"
# From 23 on, Java refuses a call that Spark's Hadoop libraries make at start-up.
SUPPORTED = range(17, 23)

_ADVICE = "install Java 17 or 21 (such as the package openjdk-17-jre-headless), or point JAVA_HOME at it"


def check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    if not java:
        raise PlatformError(
            f"{f'JAVA_HOME ({home}) has no bin/java' if home else 'Spark needs Java'}: {_ADVICE}"
        )
    try:
        said = subprocess.run(
            [java, "-version"], capture_output=True, text=True, errors="replace", timeout=60
        ).stderr
    except (OSError, subprocess.TimeoutExpired):
        said = ""
    if not (found := re.search(r'version "(?:1\.)?(\d+)', said)):
        raise PlatformError(f"{java} does not run: {_ADVICE}")
    if int(found[1]) not in SUPPORTED:
        raise PlatformError(f"Spark cannot run on Java {found[1]} ({java}): {_ADVICE}")


def launch_conf(settings: Settings, is_local: bool = False) -> dict[str, str]:
    """The settings that must be given before the JVM starts, by us or on spark-submit's command line."""
    conf = _with_packages(settings)
    if is_local and (jars := _resolved_jars(conf)):
        return {key: value for key, value in conf.items() if key != _PACKAGES} | {"spark.jars": jars}
    return conf


def quick_start_environment() -> dict[str, str]:
    """For a run's driver, whose JVM does little but load classes. Optimising them costs a third of its time.

    Unlike a Spark setting, this replaces none of the user's options, and theirs come later and win.
    """
    options = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"  # That level would shrink the cache.
    return {"SPARK_SUBMIT_OPTS": f"{options} {os.environ.get('SPARK_SUBMIT_OPTS', '')}".strip()}


def remember_jars(settings: Settings, resolved: str) -> None:
    """Takes `spark.jars` as Spark has filled it in. Asking Ivy again would add seconds to every start."""
    conf = _with_packages(settings)
    if _PACKAGES not in conf or "spark.jars" in conf or _resolved_jars(conf):
        return
    # Someone else may have started this JVM, with other jars.
    if all("{}_{}-{}".format(*name.strip().split(":")) in resolved for name in conf[_PACKAGES].split(",")):
        with suppress(OSError):  # A worker may have no home to write to.
            write_whole(_jar_list(conf), resolved.encode())


def _resolved_jars(conf: dict[str, str]) -> str | None:
    """As local files, which Spark does not copy."""
    with suppress(OSError):
        paths = [urlsplit(jar).path for jar in _jar_list(conf).read_text().split(",")]
        if all(Path(unquote(path)).is_file() for path in paths):
            return ",".join(f"local:{path}" for path in paths)
    return None


def _jar_list(conf: dict[str, str]) -> Path:
    wanted = sorted(item for item in conf.items() if item[0].startswith("spark.jars"))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "cdclog" / f"jars-{hashlib.sha256(ascii(wanted).encode()).hexdigest()[:16]}"


def _with_packages(settings: Settings) -> dict[str, str]:
    uses_s3 = is_s3(settings.storage or "")
    embedded = "jdbc:postgresql:" if settings.state else "jdbc:sqlite:"
    uri = settings.catalog.get("uri", "") if settings.catalog else embedded
    drivers = [driver for prefix, driver in _JDBC_DRIVERS.items() if uri.startswith(prefix)]
    own = [ICEBERG_RUNTIME, *drivers, *(_S3_PACKAGES if uses_s3 else ())]
    uses_kafka = settings.kafka_brokers is not None
    own += [KAFKA_CONNECTOR] if uses_kafka else []
    # Whoever names the jars themselves has no way to fetch them.
    packages = [] if "iceberg-spark-runtime" in settings.spark_conf.get("spark.jars", "") else own
    extensions = ["org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    conf = {"spark.driver.memory": f"{min(max(memory // 4 >> 20, 1024), 4096)}m"}
    conf |= (s3_spark_conf() if uses_s3 else {}) | settings.spark_conf
    lists = {
        _PACKAGES: packages,
        "spark.jars.excludes": ([_S3_BUNDLE] if uses_s3 else []) + (_IN_SPARK if uses_kafka else []),
        "spark.sql.extensions": extensions,
    }
    for key, ours in lists.items():
        if merged := ",".join(filter(None, [*ours, conf.get(key)])):
            conf[key] = merged
    return conf


def launch_failure(output: str, log: Path) -> PlatformError:
    if "unresolved dependency" in output or "download failed" in output:
        return PlatformError(
            f"Spark could not fetch its jars from Maven Central (details in {log}): "
            "check the network, or set spark.jars.repositories under [spark.conf] in cdclog.toml"
        )
    return PlatformError(f"Spark did not start: see {log}")
