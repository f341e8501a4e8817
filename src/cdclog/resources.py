"""Finds the folders that sit at the top of a checkout and inside the package in a wheel."""

from pathlib import Path


def bundled(folder: str) -> Path:
    package = Path(__file__).resolve().parent
    checkout = package.parent.parent
    if package.parent.name == "src" and (checkout / "pyproject.toml").exists():
        return checkout / folder
    return package / "_bundled" / folder
