import pytest

from agent_tools.sources.terminal.emulator import Emulator

SHOWN = {
    "a\r\nb\r\r\n\r\nc": "a\nb\n\nc",
    " 10%\r 50%\r100%\ndone\n": "100%\ndone",
    "working...\r\x1b[Kdone\r": "done",
    "gone\r\x1b[K": "",
    "ann\r 1\nbob\r 2": "ann␍ 1\nbob␍ 2",
    "a\rb\rc\r": "a␍b␍c",
    "Checking a.py\rChecking b.py\r             \rERROR": "ERROR",
    "a\rb\r" * 99: "…" + "b␍a␍" * 50 + "b",
    "Read 1 file\rRead 2 files\rSaved 1\rSaved 2\n": "Read 2 files␍Saved 2",
    "one\rtwo\x1b[K\r 5% of a\r 9% of b": "two␍ 9% of b",
    "a.py\0b.py": "a.py␀b.py",
    "gone\x1b[2K\x1b[1Gkept\x1b[K": "kept",
    "\x1b[1;31mred\x1b[0m\x1b(B \x1b[?25lplain\x07": "red plain",
    "\x1b]0;title\x07\x1b]8;;http://a.test\x1b\\link\x1b]8;;\x1b\\": "link",
    "wait |\b/\b-\bok, N\bNA\bA": "wait ok, NA",
    "top\na 1%\nb 1%\n\x1b[2Aa 9%\n\nend": "top\na 9%\nb 1%\nend",
    "a 1%\nb 1%\n\x1b[2A\x1b[2Ka 9%\r\x1b[2Bend": "a 9%\nb 1%\nend",
    "top\nx\ny\n\x1b[2F\x1b[Jz": "top\nz",
    "\x1b[9999999999Aa\tb\x1b]never ends\nc": "a\tbnever ends\nc",
}


@pytest.mark.parametrize("written", SHOWN)
def test_output_reads_as_a_terminal_leaves_it_wherever_it_is_split(written):
    for size in range(1, len(written) + 1):
        screen = Emulator()
        for start in range(0, len(written), size):
            screen.feed(written[start : start + size])
        assert screen.take() == SHOWN[written]


def test_redraws_do_not_count_towards_the_limit():
    screen, redraws = Emulator(), "".join(f"\r\x1b[32m{n}\x1b[0m" for n in range(5000))
    screen.feed(f"{redraws}\nWARNING\n{redraws}")
    assert screen.take() == "4999\nWARNING\n4999"


@pytest.mark.parametrize("piece", ["x" * 1000, "x\n" * 499 + "xx"])
def test_what_is_left_out_is_counted(piece):
    screen = Emulator()
    for _ in range(100):
        screen.feed(piece)
    notice = "[88,000 characters left out and not kept. To search them, send the output to a file.]"
    assert screen.take() == f"{piece * 6}\n{notice}\n{piece * 6}"
    assert screen.take() == ""
