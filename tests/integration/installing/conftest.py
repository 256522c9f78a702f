import shutil
import sys

import pytest

from tests.integration.installing.support import ROOT, Environment, run


@pytest.fixture
def env(tmp_path):
    return Environment(tmp_path)


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """The working tree as a repository of its own, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-verify", "-m", "Test"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def git_url(clone):
    return f"git+file://localhost{clone}"  # pip 23 wants a host.


@pytest.fixture(scope="session")
def dist(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, clone / "scripts" / "release.py", folder)
    return folder
