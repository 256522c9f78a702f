from tests.support.replies import call


def test_yes_does_not_answer_for_the_guard(cli, server):
    server.script(call("run_terminal_command", command="echo hello"), call("write_file", path="a.txt", content="x"))
    done = cli.run("--guard", "--yes", "--tools", "files,terminal", "Go")
    assert "hello" in str(server.requests[1].raw) and len(server.requests) == 2
    assert done.returncode and "write_file" in done.stderr and not (cli.folder / "a.txt").exists()
