"""Writes the secrets for docker-compose.yaml to .env, and makes the landing folder, in the current folder."""

import base64
import re
import secrets
from pathlib import Path


def main() -> None:
    Path("landing").mkdir(exist_ok=True)
    values = {
        "AIRFLOW_ADMIN_PASSWORD": secrets.token_hex(12),
        "AIRFLOW_FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
        "AIRFLOW_JWT_SECRET": secrets.token_hex(32),
        "AIRFLOW_SECRET_KEY": secrets.token_hex(32),
        "POSTGRES_PASSWORD": secrets.token_hex(16),
        "REDIS_PASSWORD": secrets.token_hex(16),
        "S3_ACCESS_KEY": secrets.token_hex(10),
        "S3_SECRET_KEY": secrets.token_hex(20),
        "STATE_PASSWORD": secrets.token_hex(16),
    }
    file = Path(".env")
    file.touch(mode=0o600)
    # What is there is kept, as the volumes know those passwords.
    kept = file.read_text()
    new = [name for name in values if not re.search(rf"^\s*(export\s+)?{name}\s*[=:]", kept, re.MULTILINE)]
    file.write_text("\n".join([*kept.splitlines(), *(f"{name}={values[name]}" for name in new), ""]))
    print(f"Added {len(new)} secrets to .env. Log in to Airflow as admin, with its AIRFLOW_ADMIN_PASSWORD.")


if __name__ == "__main__":
    main()
