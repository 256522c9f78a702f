import subprocess
import sys

PROGRAM = """
import sys

extras = "starlette uvicorn sqlalchemy linkify_it mcp dotenv anyio httpx2 selectolax html_to_markdown psycopg"
sys.modules.update(dict.fromkeys([*extras.split(), "temporalio", "hypothesis", "pydantic", "pydantic_monty"]))

from agent_tools import *

chat_app(None)
"""


def test_every_name_imports_without_the_extras_and_says_what_it_needs_when_used():
    child = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert "in needs_extra" in child.stderr and "ConfigurationError: The chat app needs starlette" in child.stderr
