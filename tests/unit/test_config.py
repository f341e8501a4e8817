"""cdclog.toml, the environment and arguments."""

import subprocess
import sys
import traceback

import pytest

from cdclog.config import load_settings
from cdclog.errors import InputError
from cdclog.options import RunOptions


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def settings_from(text, folder, **options):
    (folder / "cdclog.toml").write_text(text)
    return load_settings(**options)


def test_no_file_is_needed(folder):
    settings = load_settings()
    assert (settings.file, settings.warehouse) == (None, folder / "warehouse")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("warehose = 'w'", "unknown setting warehose; did you mean warehouse?"),
        ("[airflow]\nshedule = '@daily'", "unknown setting airflow.shedule; did you mean airflow.schedule?"),
        ("schedule = '@daily'", "unknown setting schedule; did you mean airflow.schedule?"),
        ("[airflow]\ninputs = []", "unknown setting airflow.inputs; did you mean inputs?"),
        ("[sprak]\nmaster = 'local'", "unknown setting sprak; did you mean spark?"),
        ("zzz = 1", "unknown setting zzz"),
        ("inputs = 'landing'", "inputs must be a list of strings"),
        ("inputs = [1]", "inputs must be a list of strings"),
        ("warehouse = 1", "warehouse must be a string"),
        ("catalog = 'rest'", "catalog must be a table"),
        ("airflow.retries = '2'", "airflow.retries must be a whole number"),
        ("airflow.retries = true", "airflow.retries must be a whole number"),
        ("postimage = 'yes'", "postimage must be true or false"),
        ("on_error = 'skip'", "on_error must be 'fail' or 'quarantine', not 'skip'"),
        ("airflow.port = 0", "airflow.port must be from 1 to 65535, not 0"),
        ("open_bounds = 'both'", "open_bounds must be 'omitted' or 'explicit', not 'both'"),
        (
            "max_future = '1'",
            "max_future must be a number and one of the units ms, s, m, h and d, such as '1h', not '1'",
        ),
        ("schema = '${NOT_SET}'", "schema uses the environment variable NOT_SET, which is not set"),
        ("catalog.a.b = '${NOT_SET}'", "catalog uses the environment variable NOT_SET, which is not set"),
        ("airflow_port = 1", "unknown setting airflow_port; did you mean airflow.port?"),
        ("file = 'a'", "unknown setting file"),
        ("schema_file = 'a'", "unknown setting schema_file; did you mean schema?"),
        ("snapshot = true", "unknown setting snapshot; did you mean snapshot_retention?"),
        ("spark = 'local'", "unknown setting spark; did you mean spark.conf?"),
        ("kafka.client = 's3cret'", "kafka.client must be a table"),
        ("kafka.password = 's3cret'", "unknown setting kafka.password; did you mean kafka.tables?"),
        ("kafka.tables = ['ks.t', 1]", "kafka.tables must be a list of strings"),
        ("[schema]\nfile = 'a'", "schema must be a string"),
        ("max_future = 60", "max_future must be a string"),
        ("format = 1", "format must be a string"),
        ("preimage = 'half'", "preimage must be 'false' or 'true' or 'full', not 'half'"),
        ("airflow.port = 80.0", "airflow.port must be a whole number"),
        ("postimage = 1", "postimage must be true or false"),
        ("airflow.port = 0\nzzz = 1\nwarehouse = 1", "airflow.port must be from 1 to 65535, not 0"),
        ("zzz = 1\nwarehouse = 1", "unknown setting zzz"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(folder, text, message):
    with pytest.raises(InputError) as raised:
        settings_from(text, folder)
    assert str(raised.value) == f"{folder / 'cdclog.toml'}: {message}"


def test_broken_toml_is_placed(folder):
    with pytest.raises(InputError, match=r"cdclog\.toml: .*line 2"):
        settings_from("inputs = []\nwarehouse = \n", folder)


def test_a_named_file_must_exist():
    with pytest.raises(InputError, match=r"other\.toml: No such file"):
        load_settings(config="other.toml")


def test_the_warehouse_cannot_be_a_uri():
    with pytest.raises(InputError, match="set storage"):
        load_settings("s3://bucket/warehouse")


def test_paths_start_at_the_file_and_uris_are_kept(folder):
    file = folder / "team" / "orders.toml"
    file.parent.mkdir()
    file.write_text("inputs = ['landing', '/srv/cql', 's3://bucket/cql']\nschema = 'schema.cql'")

    settings = load_settings(config=file)

    assert settings.inputs == (str(file.parent / "landing"), "/srv/cql", "s3://bucket/cql")
    assert settings.schema_file == str(file.parent / "schema.cql")
    assert settings.warehouse == file.parent / "warehouse"


def test_the_options_of_a_run_are_written_as_in_cql(folder):
    options = settings_from("preimage = true\npostimage = true\ntable = 'ks.t'", folder).options
    assert options == RunOptions(table="ks.t", preimage="true", postimage=True)


def test_spark_settings_become_text_however_their_keys_are_quoted(folder):
    text = "[spark.conf]\nspark.executor.cores = 4\n'spark.ui.enabled' = false"
    conf = settings_from(text, folder).spark_conf
    assert conf == {"spark.executor.cores": "4", "spark.ui.enabled": "false"}


def test_variables_are_filled_in_once_and_secrets_are_not_printed(folder, monkeypatch):
    monkeypatch.setenv("BUCKET", "logs")
    monkeypatch.setenv("PASSWORD", "pa${ss}word")

    settings = settings_from("storage = 's3://${BUCKET}/cdc'\ncatalog.password = '${PASSWORD}'", folder)

    assert (settings.storage, settings.catalog) == ("s3://logs/cdc", {"password": "pa${ss}word"})
    assert "pa${ss}word" not in repr(settings)


@pytest.mark.parametrize("text", ["catalog = '{}'", "pasword = '{}'", "kafka.tables = [['{}']]"])
def test_an_error_does_not_carry_a_secret(folder, text):
    secret = "s3cret"
    with pytest.raises(InputError) as raised:
        settings_from(text.format(secret), folder)
    assert secret not in "".join(traceback.format_exception(raised.value))
    assert raised.value.__context__ is None


def test_help_does_not_wait_for_pydantic():
    command = [sys.executable, "-X", "importtime", "-m", "cdclog", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "cdclog.api" in imports
    assert "pydantic" not in imports


def test_without_secrets_their_variables_need_not_be_set(folder):
    settings = settings_from("airflow.port = 9090\ncatalog.password = '${NOT_SET}'", folder, secrets=False)
    assert (settings.airflow_port, settings.catalog) == (9090, {})


def test_the_warehouse_is_the_argument_or_the_variable_or_the_setting(folder, monkeypatch):
    assert settings_from("warehouse = 'setting'", folder).warehouse == folder / "setting"
    monkeypatch.setenv("CDCLOG_WAREHOUSE", "variable")
    assert load_settings().warehouse == folder / "variable"
    assert load_settings("argument").warehouse == folder / "argument"


def test_the_file_is_the_argument_or_the_variable_or_the_one_here(folder, monkeypatch):
    for port, name in enumerate(("cdclog", "variable", "argument"), start=1):
        (folder / f"{name}.toml").write_text(f"airflow.port = {port}")
    assert load_settings().airflow_port == 1
    monkeypatch.setenv("CDCLOG_CONFIG", "variable.toml")
    assert load_settings().airflow_port == 2
    assert load_settings(config="argument.toml").airflow_port == 3
