"""Apache Iceberg's own REST catalog, on loopback."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.live.servers import HOST, listening_addresses, running, wait_for


@contextmanager
def rest_catalog(folder, port, environment=None):
    """Yields the server's process. Its entries are kept in the folder, so they outlast a restart.

    The environment is that of the apache/iceberg-rest-fixture image: CATALOG_IO__IMPL sets `io-impl`,
    CATALOG_S3_ENDPOINT sets `s3.endpoint`, and AWS_* go to Amazon's SDK.
    """
    jars = Path(os.environ.get("LIVE_TOOLS", ".live-tools")).absolute() / "iceberg-rest"
    assert jars.is_dir(), f"{jars} is missing: run `make test-live`"
    folder.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name("LoopbackCatalog.java")
    subprocess.run(["javac", "-proc:none", "-cp", jars / "*", "-d", folder / "classes", source], check=True)

    variables = {
        **{key: value for key, value in os.environ.items() if not key.startswith(("AWS_", "CATALOG_"))},
        "CATALOG_URI": f"jdbc:sqlite:{folder / 'catalog.db'}",
        "CATALOG_WAREHOUSE": str(folder / "warehouse"),
        **(environment or {}),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    classes = os.pathsep.join([str(folder / "classes"), str(jars / "*")])
    java = ["java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classes]
    command = [*java, "org.apache.iceberg.rest.LoopbackCatalog", HOST, port]
    with running(command, log := folder / "rest-catalog.log", env=variables, cwd=folder) as process:

        def answers():
            assert process.poll() is None, log.read_text()[-3000:]
            return httpx.get(f"http://{HOST}:{port}/v1/config", timeout=60, trust_env=False).is_success

        wait_for("the REST catalog", answers, seconds=120, pause=0.2)
        assert listening_addresses(process) == {(HOST, port)}
        yield process
