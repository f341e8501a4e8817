"""What a path or a URI is. Apart from `filesystem.py`, so that `import cdclog` does not import Arrow."""

import os
import re

StrPath = str | os.PathLike[str]


def is_uri(location: str) -> bool:
    return re.match(r"[a-z][a-z0-9+.-]+://", location) is not None
