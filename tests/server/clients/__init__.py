"""The programs and the tables with which clients are tested."""

import os
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
FOLDER = Path(__file__).parent
SHOP = (FOLDER / "shop.sql").read_text()
