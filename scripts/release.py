"""Builds a wheel and an sdist of each package, into dist/ or the folder given. It uploads nothing."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    target = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "dist"
    for old in target.glob("agent_core*-*"):
        old.unlink()
    for package in ("agent_core", "agent_tools"):
        # uv builds the wheel from the sdist, which shows that the sdist is whole.
        command = [sys.executable, "-m", "uv", "build", "--no-create-gitignore", "--out-dir", target]
        # See packages/agent_core/hatch_build.py.
        subprocess.run([*command, ROOT / "packages" / package], env=os.environ | {"AGENT_CORE_RELEASE": "1"}, check=True)


if __name__ == "__main__":
    main()
