"""Calls tools as a model would, through the loop."""

import os
import subprocess

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, calls


def ask(name, /, **arguments):
    return ToolCall("", name, arguments)


def run(tools, *replies, **options):
    return Agent(ScriptedModel(*replies, "Done"), tools=tools).run("Go", **options)


def use(group, name, /, **arguments):
    """The record of one call."""
    return calls(run([group], ask(name, **arguments)).context)[0]


def offered(request):
    return [tool["name"] for tool in request.extra_body.get("tools", ()) if tool["name"] != "read_result"]


def is_alive(pid):
    """An orphan stays a zombie where nothing reaps it, as in many containers."""
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(int(pid))], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def make_files(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def pdf_of(*pages):
    """A PDF with one line of text on each page."""
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    objects.append("<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>")
    for text in pages:
        drawing = f"BT /F 12 Tf 20 50 Td ({text}) Tj ET"
        page = "/Type/Page/Parent 2 0 R/MediaBox[0 0 300 99]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<<{page}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(drawing)}>>stream\n{drawing}\nendstream")
    body = "".join(f"{number} 0 obj\n{content}\nendobj\n" for number, content in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode("cp1252")
