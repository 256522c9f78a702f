from tests.tools.app.cli.test_chat import enter, said, start


def test_a_message_is_edited_answered_again_withdrawn_and_brought_back(cli, server, tmp_path):
    child = start(cli)
    server.script("First.", "Second.", "Third.", "Fourth.")
    assert "not stored yet" in enter(child, "/regenerate")
    enter(child, "Hello")
    assert "Second." in enter(child, "/regenerate")
    assert "1  Hello" in enter(child, "/edit")
    assert "no message number 2" in enter(child, "/edit 2 Bye")
    assert "Third." in enter(child, "/edit 1 Bye")
    assert "version 2 of 2" in enter(child, "/versions")
    assert "Second." in enter(child, "/versions message 1 1")
    assert "First." in enter(child, "/versions Answer 1 1")
    assert "withdrawn" in enter(child, "/withdraw")
    enter(child, "Anew")
    assert said(server.bodies[-1]) == ["Anew"]
    assert "Saved" in enter(child, f"/export {tmp_path}/all.md")
    assert all(text in (tmp_path / "all.md").read_text() for text in ("# Anew", "First.", "Third.", "Fourth."))
    assert "exists" in enter(child, f"/export {tmp_path}/all.md")
