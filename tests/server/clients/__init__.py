"""The programs and the tables with which clients are tested."""

from pathlib import Path

FOLDER = Path(__file__).parent
SHOP = (FOLDER / "shop.sql").read_text()
