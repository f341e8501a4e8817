"""Paths and URIs. Apart from `filesystem.py`, so that `import cdclog` does not import Arrow."""

import os
import re
from pathlib import Path

StrPath = str | os.PathLike[str]


def is_uri(location: str) -> bool:
    return re.match(r"[a-z][a-z0-9+.-]+://", location) is not None


def bundled(folder: str) -> Path:
    """A folder that sits at the top of a checkout, and inside the package in a wheel."""
    package = Path(__file__).resolve().parent
    checkout = package.parent.parent
    if package.parent.name == "src" and (checkout / "pyproject.toml").exists():
        return checkout / folder
    return package / "_bundled" / folder
