import re
import threading
import time

from tests.support.replies import call, chunk, sse
from tests.support.server import Raw, error
from tests.tools.app.cli.command import offered

# prompt_toolkit turns on bracketed paste when it is ready for a line.
READY = "\x1b[?2004h"


def enter(child, line):
    """Types a line, and returns what is printed until the next prompt, without styles."""
    child.send(f"{line}\r")
    child.expect_exact("\x1b[?2004l")
    return shown(child)


def shown(child):
    child.expect_exact(READY)
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", child.before)


def start(cli, *arguments):
    child = cli.terminal("chat", *arguments)
    child.greeting = shown(child)
    return child


def said(body):
    return [message["content"] for message in body["messages"][1:]]


def held_reply(release):
    """A stream that begins, and ends once the event is set."""

    def pieces():
        yield sse([chunk(content="Streaming so far")])
        release.wait(120)
        yield sse([chunk(finish="stop")])

    return Raw(pieces(), headers={"content-type": "text/event-stream"})


def test_talks_switches_groups_and_models_and_survives_errors(cli, server):
    child = start(cli)
    server.script("Some **bold** \x1b]0;title\x07 text", error(400, "No such luck."), "Lucky.")
    assert "Some bold \\x1b]0;title\\x07 text" in enter(child, "Hello")
    assert re.search(r"on +terminal", enter(child, "/tools terminal on"))
    assert re.search(r"off +files", enter(child, "/tools files"))
    assert "no group 'nothing'" in enter(child, "/tools nothing")
    assert "provider:name" in enter(child, "/model wrong")
    assert "no command /modle" in enter(child, "/modle")
    assert "openai-chat:other" in enter(child, "/model openai-chat:other")
    assert "No such luck." in enter(child, "/etc/hosts is what?")
    assert "Lucky." in enter(child, "/retry")
    assert "Nothing is unfinished" in enter(child, "/retry")
    assert "20 tokens in, 10 out" in enter(child, "/usage")
    first, _, last = server.bodies
    assert "read_file" in offered(first) and "run_terminal_command" not in offered(first)
    assert (offered(last), last["model"]) == (["run_terminal_command"], "other")
    assert said(last)[::2] == ["Hello", "/etc/hosts is what?"]
    child.sendeof()
    child.read()
    assert child.wait() == 0


def test_approves_denies_edits_and_trusts(cli, server):
    file = cli.folder / "a.txt"
    file.write_text("red\n")
    child = start(cli, "--no-save")

    server.script(call("edit_file", path="a.txt", old="red", new="blue"), "Left alone.")
    assert "- red\r\n  + blue" in enter(child, "Make it blue")
    assert "Type y, n, e or a" in enter(child, "yes but not yet")
    assert "denied" in enter(child, "n I like red")
    assert "I like red" in said(server.bodies[-1])[-1] and file.read_text() == "red\n"

    server.script(call("edit_file", path="a.txt", old="red", new="blue"), "Changed.")
    enter(child, "Again")
    enter(child, "e")
    assert "not JSON" in enter(child, "}")
    assert "✓ edit_file" in enter(child, "\x7f" * 7 + 'green"}')
    assert file.read_text() == "green\n"

    server.script(call("write_file", path="b", content="1"), call("write_file", path="c", content="2"), "Both.")
    enter(child, "Write two")
    assert "Both." in enter(child, "a")
    assert [(cli.folder / name).read_text() for name in "bc"] == ["1", "2"]
    assert not (cli.folder.parent / "chats.db").exists()


def test_what_is_typed_during_a_turn_is_queued_and_answers_no_question(cli, server):
    release = threading.Event()
    child = start(cli)
    write = call("write_file", path="a.txt", content="A")
    server.script(held_reply(release), write, "Not written.", "Last.")
    child.send("Talk\r")
    child.expect_exact("Streaming so far")
    for line in ("Write it", "y"):
        child.send(f"{line}\r")
        child.expect_exact(f"Queued: {line}")
    release.set()
    child.expect_exact("Run it?")
    child.send("n\r")
    child.expect_exact("Last.")
    said = [message["content"] for message in server.bodies[-1]["messages"] if message["role"] == "user"]
    assert (said, (cli.folder / "a.txt").exists()) == (["Talk", "Write it", "y"], False)


def test_ctrl_c_drops_what_was_half_typed(cli, server):
    child = start(cli)
    server.script(held_reply(threading.Event()), "Hi.")
    child.send("Talk\r")
    child.expect_exact("Streaming so far")
    child.send("never mind")
    child.expect_exact("never mind")
    time.sleep(0.3)  # So that it is ours to drop, and no longer the terminal's.
    child.sendintr()
    shown(child)
    enter(child, "Last")
    assert said(server.bodies[-1])[-1] == "Last"


def test_ctrl_c_stops_the_turn_and_not_the_chat(cli, server):
    release = threading.Event()
    child = start(cli)
    server.script(held_reply(release), "Still here.")
    child.send("Talk\r")
    child.expect_exact("Streaming so far")
    child.sendintr()
    assert "Stopped." in shown(child)
    release.set()
    child.send("half a line")
    child.sendintr()
    shown(child)
    assert "Still here." in enter(child, "Go on")
    assert said(server.bodies[-1]) == ["Talk", "Streaming so far", "Go on"]


def test_a_stored_conversation_continues_with_its_waiting_call(cli, server):
    server.script("Noted.", call("write_file", path="a.txt", content="x"), "Written.", "Hello.")
    child = start(cli)
    enter(child, "My name is Ada")
    enter(child, "/model openai-chat:chosen")
    enter(child, "Write it down")
    child.sendintr()
    assert "Stopped." in shown(child)
    child.send("/quit\r")
    id = re.search(r"--conversation ([\w-]+)", child.read())[1]

    child = start(cli, "--continue")
    assert re.search(r"My name is Ada.*Noted\..*write_file.*waits for your decision", child.greeting, re.DOTALL)
    enter(child, "/retry")
    assert "Written." in enter(child, "y")
    assert (cli.folder / "a.txt").read_text() == "x"
    enter(child, "/new")
    assert re.search(rf"{id}.*My name is Ada", enter(child, "/history"))
    enter(child, "\x1b[A" * 4)
    assert (said(server.bodies[-1]), server.bodies[-1]["model"]) == (["Write it down"], "m")
    assert "openai-chat:chosen" in enter(child, f"/open {id}")


def test_a_paused_turn_goes_on_with_the_model_that_it_was_sent_to(cli, server):
    server.script(call("write_file", path="a.txt", content="x"), "Written.", "Hello.")
    cli("chat", *cli.model, stdin=b"Write\n/model openai-chat:other\n")
    elsewhere = cli("chat", *cli.model, "--model", "ollama:m", "--continue", "--yes", stdin=b"/retry\n")
    assert "was sent to openai-chat:m" in elsewhere.stdout
    cli("chat", *cli.model, "--model", "openai-chat:third", "--continue", "--yes", stdin=b"/retry\nHi\n")
    assert [body["model"] for body in server.bodies] == ["m", "m", "third"]


def test_takes_piped_lines_as_messages(cli, server):
    server.script("One.", "Two.")
    done = cli("chat", *cli.model, "--no-save", stdin=b"first\r\n\nsecond\n")
    assert (done.returncode, said(server.bodies[1])) == (0, ["first", "One.", "second"])
    assert "Two." in done.stdout


def test_calls_act_only_in_the_folder_where_the_conversation_began(cli, server):
    write = call("write_file", path="a.txt", content="x")
    server.script(write, "Written.", call("write_file", path="b.txt", content="x"), "I could not.")
    home, other = cli.folder, cli.folder.parent / "other"
    other.mkdir()
    id = re.search(r"--conversation (\w+)", cli("chat", *cli.model, stdin=b"Write\n").stdout)[1]

    def go_on(folder, *arguments, stdin=b"/retry\n"):
        cli.folder = folder
        return cli("chat", *cli.model, "--yes", *arguments, stdin=stdin)

    assert "none to continue" in go_on(other, "--continue").stderr
    assert f"Error: This conversation began in {home}" in go_on(other, "--conversation", id).stdout
    assert "Written." in go_on(home, "--continue").stdout
    assert "I could not." in go_on(other, "--conversation", id, stdin=b"Again\n").stdout
    assert ([file.name for file in home.iterdir()], list(other.iterdir())) == (["a.txt"], [])


FAULTY = """
from agent_core import Agent, Hook

class Faulty(Hook):
    def before_run(self, run):
        if run.input == "Break":
            raise KeyError("oops")

agent = Agent("openai-chat:m", hooks=[Faulty()])
"""


def test_an_exception_in_the_users_own_code_ends_the_turn_and_not_the_chat(cli, server):
    (cli.folder / "mine.py").write_text(FAULTY)
    server.script("One.", "Two.")
    done = cli("chat", *cli.model, "--agent", "mine:agent", "--no-save", stdin=b"First\nBreak\nSecond\n")
    assert (done.returncode, "KeyError: 'oops'" in done.stdout) == (0, True)
    assert [message["content"] for message in server.bodies[-1]["messages"]] == ["First", "One.", "Second"]


def test_a_passage_of_the_last_conversation_is_no_source_in_a_new_one(cli, server):
    (cli.folder / "rules.txt").write_text("Refunds take ten days.")
    server.script(
        call("search_documents", query="refunds"), "Ten days [rules.txt#14348].", "Ten days [rules.txt#14348]."
    )
    env = {"XDG_CACHE_HOME": str(cli.folder.parent)}
    done = cli("chat", *cli.model, "--documents", ".", "--no-save", stdin=b"When?\n/new\nWhen?\n", env=env)
    before, after = done.stdout.split("This is a new conversation.")
    assert ("Source: rules.txt#14348" in before, "Not a source" in after) == (True, True)


def test_what_is_pasted_during_a_turn_is_one_whole_message(cli, server):
    release, pasted = threading.Event(), f"Traceback:\n  {'é' * 6000}\nValueError"
    child = start(cli)
    server.script(held_reply(release), "Seen.", "Last.")
    child.send("Talk\r")
    child.expect_exact("Streaming so far")
    for piece in (pasted[:3000], pasted[3000:]):  # Its echo must be read, or the terminal would block.
        child.send(piece)
        child.expect_exact("é" * 100)
    child.expect_exact("ValueError")
    child.send(": bang\x17boomm\x7f\x1b[D\r")
    child.expect_exact("Queued: ")
    child.send("And th")
    child.expect_exact("And th")
    release.set()
    child.expect_exact(READY)
    assert "Last." in enter(child, "en?")
    assert said(server.bodies[-1])[2::2] == [f"{pasted}: boom", "And then?"]
