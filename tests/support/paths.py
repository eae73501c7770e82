"""The folders that tests read."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIGS = ROOT / "configs"
PUBLIC_DATA = Path(os.environ.get("REINS_TEST_DATA", ROOT.parent / "shared" / "data")).resolve()
