import os
import re

import pytest
from hypothesis import HealthCheck, settings

from agent_core.providers.profiles.memory import forget_all
from tests.support.server import Server

# No test may spend a developer's keys or reach their servers, here or in a child process.
for name in list(os.environ):
    if re.search(r"_(API_KEY|API_TOKEN|AUTH_TOKEN|BASE_URL|OPENAI_ENDPOINT)$|^(AGENT_MODEL$|OLLAMA_|OTEL_)", name):
        del os.environ[name]
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=10_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _forget_refusals():
    forget_all()  # A later test's server may get the same port.


@pytest.fixture
def server():
    with Server() as running:
        yield running
