import os
import re
import signal

import pytest
from hypothesis import HealthCheck, settings

from agent_core.providers.profiles.memory import forget_all
from tests.support.server import Server

# No test may spend a developer's keys or reach their servers, here or in a child process.
CLOUDS = ("AWS_", "GOOGLE_", "AZURE_", "GCLOUD_", "GCE_", "CLOUD_ML_", "ANTHROPIC_VERTEX_")
KEYS = re.compile(
    r"_(API_KEY|API_TOKEN|AUTH_TOKEN|BASE_URL|OPENAI_ENDPOINT|ORG_ID|PROJECT_ID|CUSTOM_HEADERS)$|^(AGENT_MODEL$|OLLAMA_|OTEL_)"
)
for name in list(os.environ):
    if KEYS.search(name) or name.startswith(CLOUDS):
        del os.environ[name]
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
# The clouds' libraries stop at these, and so look in no home folder and ask no metadata server.
os.environ |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], os.devnull)
os.environ |= {"GOOGLE_APPLICATION_CREDENTIALS": os.devnull, "NO_GCE_CHECK": "true"}

# A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
EXAMPLES = int(os.environ.get("HYPOTHESIS_EXAMPLES", 10_000))
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=EXAMPLES)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _forget_refusals():
    forget_all()  # A later test's server may get the same port.


@pytest.fixture
def server():
    with Server() as running:
        yield running
