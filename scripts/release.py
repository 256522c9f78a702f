"""Builds a wheel and an sdist of each package, into dist/ or the folder given. It uploads nothing."""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BY_FOLDER = " @ {root:parent:uri}/agent_tools"


def build(package: Path, target: Path) -> None:
    """Builds from a copy that names the other package by version. By folder, it would keep this machine's path."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(package, Path(scratch, package.name))
        shutil.copy(ROOT / ".gitignore", copy)
        text = (package / "pyproject.toml").read_text("utf-8")
        version = tomllib.loads(text)["project"]["version"]
        (copy / "pyproject.toml").write_text(text.replace(BY_FOLDER, f"=={version}"), "utf-8")
        # uv builds the wheel from the sdist, which shows that the sdist is whole.
        subprocess.run([sys.executable, "-m", "uv", "build", "--no-create-gitignore", "-o", target, copy], check=True)


def main() -> None:
    target = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "dist"
    for old in [*target.glob("agent_core*.whl"), *target.glob("agent_core*.tar.gz")]:
        old.unlink()
    for name in ("agent_core", "agent_tools"):
        build(ROOT / "packages" / name, target)


if __name__ == "__main__":
    main()
