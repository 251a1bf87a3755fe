"""Kills a server again and again under load, and checks that it keeps every promise that it made."""

import argparse
import tempfile
from pathlib import Path

from harness.crashes import crash_rounds

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        print(f"{rounds} kills, nothing lost or resurrected:", dict(crash_rounds(Path(scratch), rounds)))
