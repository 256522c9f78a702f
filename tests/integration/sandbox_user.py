"""Runs sandboxed commands as the user who is named on the command line: a JSON line in, and a JSON line out."""

import gc
import json
import os
import pwd
import shutil
import sys

from agent_tools import Sandbox, terminal
from agent_tools.sources.terminal import job
from tests.tools.sources.support import use


def run(cwd, command, **limits):
    group = terminal(cwd, 100, False, sandbox=Sandbox(**limits))
    return use(group, "run_terminal_command", command=command).result


def become(user, scratch):
    """Root's Python and checkout may be closed to the user, so everything is imported or copied first."""
    run(scratch, "true", network=True)
    gc.collect()
    job._SUPERVISOR = shutil.copy(job._SUPERVISOR, scratch)
    sys.executable = "/usr/bin/python3"
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)


if __name__ == "__main__":
    user = pwd.getpwnam(sys.argv[1])
    if user.pw_uid != os.getuid():
        become(user, sys.argv[2])
    for line in sys.stdin:
        print(json.dumps(run(**json.loads(line))), flush=True)
