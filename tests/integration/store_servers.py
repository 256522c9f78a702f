"""A real PostgreSQL server and a real Temporal server, each on loopback and in a folder of its own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.waiting import until

PASSWORD = "hunter2-s3cret"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(*names):
    """The path of a program, under the first of its names that is installed."""
    for name in names:
        if found := shutil.which(name):
            return found
    raise AssertionError(f"{' or '.join(names)} must be on PATH.")


class Postgres:
    def __init__(self, folder, durable):
        self._durable = durable
        self.port, self._folder = free_port(), Path(folder)
        self.url = f"postgresql://agent:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, "nobody")
        command = [program("initdb"), "-D", "data", "-U", "agent", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run(
            [*command, "--no-sync", "--no-locale", "-E", "UTF8"],
            cwd=folder,
            check=True,
            capture_output=True,
            **self._user,
        )

    def start(self):
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        command += ["-c", f"fsync={'on' if self._durable else 'off'}"]
        self._process = subprocess.Popen(command, cwd=self._folder, stderr=subprocess.DEVNULL, **self._user)
        until(self._answers)

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL did not start."
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True

    def crash(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_schema(self):
        """As good as a new database, and far quicker to make."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"


@contextmanager
def postgres_server(durable=False):
    """Only a power cut would show the lack of fsync, so only a benchmark needs ``durable``."""
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder, durable)
        server.start()
        try:
            yield server
        finally:
            server.crash()


@contextmanager
def temporal_server():
    address = f"127.0.0.1:{(port := free_port())}"
    command = [program("temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    ready = [program("temporal"), "operator", "namespace", "describe", "--namespace", "default", "--address", address]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: subprocess.run(ready, env=environment, capture_output=True).returncode == 0)
            yield address
        finally:
            process.kill()
