"""These tests read machine code with the benchmark's tools."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "bench"))
