import pytest

from cdclog import PlatformError
from cdclog.config import Settings
from cdclog.credentials import secrets_in
from cdclog.execution.errors import explained
from cdclog.warehouse import Warehouse


@pytest.mark.parametrize(
    "properties",
    [
        {"token": "s3cr@t"},
        {"credential": "client:s3cr@t"},
        {"header.Authorization": "Bearer s3cr@t"},
        {"jdbc.password": "s3cr@t"},
        {"s3.secret-access-key": "s3cr@t"},
        {"uri": "https://user:s3cr%40t@catalog/api"},
        {"uri": "jdbc:postgresql://db:5432/catalog?password=s3cr@t&ssl=true"},
    ],
)
def test_credentials_are_found(properties):
    assert "s3cr@t" in secrets_in(properties)


def test_other_properties_are_no_credentials():
    assert (
        secrets_in({"uri": "http://catalog:8181/a@b", "token-refresh-enabled": "true", "jdbc.user": "cdclog"})
        == set()
    )


def test_an_unforeseen_error_does_not_quote_them(tmp_path):
    uri = "jdbc:postgresql://db/catalog?password=s3cret"
    with (
        Warehouse(Settings(warehouse=tmp_path, catalog={"uri": uri}), create=True) as warehouse,
        pytest.raises(PlatformError, match=r"Failed to connect: .*password=\*\*\*"),
        explained(warehouse),
    ):
        raise RuntimeError(f"Failed to connect: {uri}")
    assert "password=***" in (details := (tmp_path / "logs" / "last-error.log").read_text())
    assert "s3cret" not in details
