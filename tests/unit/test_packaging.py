"""What ships: the wheel, and the manual's links."""

import pkgutil
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import cdclog.airflow

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_wheel_carries_everything_that_a_run_reads(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = set(archive.namelist())
    places = {name: f"cdclog/_bundled/{name}" for name in ("dags", "expectations", "plugins", "spark_apps")}
    for folder, place in (places | {"src/cdclog": "cdclog"}).items():
        files = [f for f in (ROOT / folder).rglob("*") if f.is_file() and "__pycache__" not in f.parts]
        assert files
        assert {f"{place}/{file.relative_to(ROOT / folder)}" for file in files} <= shipped


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor


def test_the_architecture_page_names_files_that_exist():
    paths = re.findall(r"`([\w./]+(?:\.py|/))`", prose(ROOT / "docs" / "architecture.md"))
    assert len(paths) > 50
    files = [ROOT / path if path.startswith("./") else ROOT / "src/cdclog" / path for path in paths]
    assert [file for file in files if not file.exists()] == []


def test_no_module_has_the_name_of_a_public_function():
    """Importing it would put the module in the function's place."""
    for package in (cdclog, cdclog.airflow):
        assert not {module.name for module in pkgutil.iter_modules(package.__path__)} & set(package.__all__)
