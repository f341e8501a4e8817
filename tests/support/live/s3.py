"""An S3 service on loopback: SeaweedFS, as in docker-compose.yaml."""

import os
from contextlib import contextmanager, suppress

from pyarrow import fs

from tests.support.live.servers import HOST, free_port, listening_addresses, running, wait_for


@contextmanager
def s3_service(folder, bucket):
    """Yields the environment that its clients need."""
    port, key, secret, region = free_port(), "cdclog", "kept-from-the-logs-too", "us-east-1"
    environment = {
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_REGION": region,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    private = [f"-{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    command = [
        *("weed", "server", f"-dir={folder}", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=0", "-s3", f"-s3.port={port}", "-s3.port.iceberg=0"),
        *(f"{option}={HOST}" for option in ("-ip", "-ip.bind", "-s3.ip.bind")),
        *(f"{option}={free_port()}" for option in (*private, "-s3.port.grpc")),
    ]
    client = fs.S3FileSystem(
        access_key=key,
        secret_key=secret,
        region=region,
        endpoint_override=environment["AWS_ENDPOINT_URL"],
        allow_bucket_creation=True,
    )
    folder.mkdir(parents=True, exist_ok=True)
    with running(command, log := folder / "s3.log", env=os.environ | environment, cwd=folder) as process:

        def has_bucket():
            assert process.poll() is None, log.read_text()[-3000:]
            with suppress(OSError):
                client.create_dir(bucket)
                return True

        wait_for("S3", has_bucket, seconds=120, pause=0.5)
        assert {host for host, _ in listening_addresses(process)} == {HOST}
        yield environment
