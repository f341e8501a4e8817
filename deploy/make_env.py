"""Writes new secrets for docker-compose.yaml to .env, and makes the landing folder, in the current folder."""

import base64
import secrets
from pathlib import Path


def main() -> None:
    Path("landing").mkdir(exist_ok=True)
    file = Path(".env")
    if file.exists():
        print(".env exists, and is kept: the volumes know its passwords.")
        return
    values = {
        "AIRFLOW_ADMIN_PASSWORD": secrets.token_hex(12),
        "AIRFLOW_FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
        "AIRFLOW_JWT_SECRET": secrets.token_hex(32),
        "AIRFLOW_SECRET_KEY": secrets.token_hex(32),
        "POSTGRES_PASSWORD": secrets.token_hex(16),
        "S3_ACCESS_KEY": secrets.token_hex(10),
        "S3_SECRET_KEY": secrets.token_hex(20),
    }
    file.touch(mode=0o600)
    file.write_text("".join(f"{name}={value}\n" for name, value in values.items()))
    print("Wrote .env. Log in to Airflow as admin, with its AIRFLOW_ADMIN_PASSWORD.")


if __name__ == "__main__":
    main()
