"""The locations that tests read from."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
FIXTURE_ROOT = ROOT / "tests" / "fixtures"
