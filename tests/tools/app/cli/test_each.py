import json
import signal

import pytest

from agent_core import PromptError
from agent_tools.app.cli.each import Question
from agent_tools.app.cli.input_file import Row, read_rows
from tests.support.replies import Reply, call
from tests.support.server import error
from tests.support.waiting import until
from tests.tools.sources.documents.support import xlsx

SHOP = """
from agent_core import Agent, Model, Prices
from agent_tools import tool

@tool(needs_approval=True)
def refund(order: int) -> str:
    "Refunds an order."
    return "Refunded."

agent = Agent(Model("openai-chat:m", prices=Prices(input=1000, output=0)), tools=[refund])
"""


def echo(request):
    text = request.body["messages"][-1]["content"]
    if "refuse" in text:
        return error(400, "Refused")
    if "refund" in text:
        return call("refund", order=7)
    return Reply(text, finish="length" if "long" in text else "stop")


def lines(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture
def shop(cli, server):
    server.default = echo
    (cli.folder / "shop.py").write_text(SHOP)
    return ["run", "--agent", "shop:agent", "--base-url", f"{server.url}/v1", "--each"]


def test_each_row_has_its_line_in_order_and_a_failure_spoils_no_other(cli, shop):
    done = cli(*shop, "-", "Translate", stdin=b'"Hej"\n\n"refuse"\n{broken\n{"a": "{{ 1 }}"}\n')
    first, refused, broken, last = rows = lines(done.stdout)
    assert [row["line"] for row in rows] == [1, 3, 4, 5]
    assert (first["input"], first["output"], first["cost"], first["error"]) == ("Hej", "Hej\n\nTranslate", 0.01, None)
    assert "Refused" in refused["error"] and "Line 4 is not JSON" in broken["error"]
    assert last["text"] == '{"a":"{{ 1 }}"}\n\nTranslate'
    assert done.returncode == 1 and done.stderr.endswith("2 of 4 done, 2 failed, $0.0200\n")


def test_a_piped_table_is_read_once_its_header_is_named(cli, shop):
    refused, done = (cli(*shop, "-", "{{ b }}", *more, stdin=b"a,b\n1,Hej\n") for more in ([], ["--header", "1"]))
    assert "--header" in refused.stderr and [row["text"] for row in lines(done.stdout)] == ["Hej"]


def test_yes_approves_calls_and_without_it_a_row_is_unfinished(cli, shop):
    (cli.folder / "in.csv").write_text("wish,order\nrefund,7\n")
    waiting, approved = (cli(*shop, "in.csv", "{{ wish }} {{ order }}", *more) for more in ([], ["--yes"]))
    assert waiting.returncode == 3 and "Pass --yes" in lines(waiting.stdout)[0]["error"]
    (row,) = lines(approved.stdout)
    assert (approved.returncode, row["text"], row["cost"]) == (0, "Refunded.", 0.02)


def test_a_wrong_key_ends_the_job(cli, shop, server):
    server.default = error(401, "Wrong key")
    done = cli(*shop, "-", "--concurrency", "2", stdin=b'"Hi"\n' * 100)
    assert (done.returncode, done.stdout) == (1, "") and "Wrong key" in done.stderr
    assert len(server.requests) <= 6


def test_after_ctrl_c_the_cache_lets_the_job_go_on(cli, shop, server):
    server.script(echo, echo, lambda _: server.closing.wait() and "Late")
    (cli.folder / "in.jsonl").write_text('"a"\n"b"\n"c"\n"d"\n')
    arguments = [*shop, "in.jsonl", "--concurrency", "1", "--per-minute", "6000", "--cache", "replies.jsonl"]
    process = cli.start(*arguments)
    assert [json.loads(process.stdout.readline())["text"] for _ in "ab"] == ["a", "b"]
    until(lambda: len(server.requests) == 3)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    assert (process.returncode, out) == (130, b"")
    assert err.decode().split()[-9:] == ["2", "of", "4", "done,", "0", "failed,", "$0.0200", "Error:", "Interrupted."]
    again = lines(cli(*arguments).stdout)
    assert [(row["text"], row["cost"]) for row in again] == [("a", 0), ("b", 0), ("c", 0.01), ("d", 0.01)]
    assert len(server.requests) == 5


def test_the_bar_shows_failures_while_the_lines_go_to_a_file(cli, server):
    server.script("Hi", error(400), lambda _: server.closing.wait() and "Late")
    (cli.folder / "in.jsonl").write_text('"a"\n"b"\n"c"\n')
    terminal = cli.terminal("run", "--each", "in.jsonl", "--concurrency", "1", shell='exec "$@" > out.jsonl')
    terminal.expect_exact("1 of 3 done, 1 failed, cost unknown")
    until(lambda: (cli.folder / "out.jsonl").read_text().count("\n") == 2)
    terminal.sendintr()
    terminal.expect_exact("Interrupted.")
    assert [row["status"] for row in lines((cli.folder / "out.jsonl").read_text())] == ["done", "error"]


def test_a_template_finds_fields_in_any_case_and_names_those_there_are():
    row = Row(2, {"ID": 7, "note": None, "Order date": "May"})
    assert Question.of(['{{ id }}:{{ note }}:{{ input["Order date"] }}'], []).input_for(row) == "7::May"
    with pytest.raises(PromptError, match="'title' is undefined. Line 2 has: ID, note, Order date"):
        Question.of(["{{ title }}"], []).input_for(row)


def rows_of(path, content, **options):
    path.write_bytes(content)
    return read_rows(path, **options)


@pytest.mark.parametrize(
    "content",
    [
        b'id,text\n1,"a, b\nc"\n2,\n',
        b'\xef\xbb\xbfid,text\r\n1,"a, b\r\nc"\r\n2',
        b'\nsep=;\nid;text;\n1;"a, b\nc";\n;;\n2;;\n',
        b'id\ttext\n1\t"a, b\nc"\n\n2\t\n',
        b'```csv\nid,text\n1,"a, b\nc"\n2,\n```\n',
        b' id , text\n1, "a, b\nc"\n2, \n',
    ],
)
def test_a_table_is_the_same_however_it_was_saved(tmp_path, content):
    rows = rows_of(tmp_path / "IN.CSV", content)
    assert [row.value for row in rows] == [{"id": "1", "text": "a, b\nc"}, {"id": "2", "text": ""}]


@pytest.mark.parametrize(
    ("name", "content", "values"),
    [
        ("in.csv", b"id;Price, net\n1;1,50\n", [{"id": "1", "Price, net": "1,50"}]),
        ("in.csv", b"sep=;\nid;a,b,c\n1;1,50\n", [{"id": "1", "a,b,c": "1,50"}]),
        ("in.csv", b"SEP=|\r\nid|text\r\n1|a\r\n", [{"id": "1", "text": "a"}]),
        ("in.csv", b",text\n0,a\n", [{"index": "0", "text": "a"}]),
        ("in.csv", b"Orders,\nMarch\n\nid,text\n1,a\n", [{"id": "1", "text": "a"}]),
        ("in.csv", "id;text\r\n1;Müller\r\n".encode("cp1252"), [{"id": "1", "text": "Müller"}]),
        ("in.csv", "id\ttext\r\n1\tCafé\r\n".encode("utf-16"), [{"id": "1", "text": "Café"}]),
        ("in.json", b'[\n {"a": 1},\n "b"\n]', [{"a": 1}, "b"]),
        ("in.xlsx", xlsx(A=[["Orders"], [], ["id", "text"], [1, "a"]]), [{"id": "1", "text": "a"}]),
        ("in.txt", "Orders\t\r\nid\ttext\r\n1\ta, b\r\n".encode("utf-16"), [{"id": "1", "text": "a, b"}]),
        ("in.txt", b'"id"\t"text"\n1\ta\n', [{"id": "1", "text": "a"}]),
        ("in.txt", b'"a"\t\n{"b":\t1}\n', ["a", {"b": 1}]),
        ("in.tsv", b"text\na, b\n", [{"text": "a, b"}]),
        ("in.tsv", b'n\ttext\n1\t"Great\n2\tsize 5"\n', [{"n": "1", "text": '"Great'}, {"n": "2", "text": 'size 5"'}]),
        ("in.tsv", b'\xef\xbb\xbfn\ttext\r\n\r\n1\t"Great" phone', [{"n": "1", "text": '"Great" phone'}]),
        ("in.tsv", b'"n"\t"text"\n1\t"say ""hi"""\n', [{"n": "1", "text": 'say "hi"'}]),
    ],
)
def test_punctuation_in_names_and_values_is_not_taken_for_the_tables_own(tmp_path, name, content, values):
    assert [row.value for row in rows_of(tmp_path / name, content)] == values


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("in.csv", b",score\nAnn,absent\nBob,5\nCy,7\n", "may be on line 1 or on line 2"),
        ("in.csv", b"Orders,\nname,text\nAnn,a\n", "header on line 1 does not name"),
        ("in.csv", b"Report,March\nid,text\n1,a\n", "line 1 or on line 2"),
        ("in.csv", b"1,Good,2024-03-05\n2,Bad,2024-03-06\n", "looks like data"),
        ("in.csv", b"Good,yes\nBad,no\nFine,yes\n", "looks like data"),
        ("in.xlsx", xlsx(A=[["a"]], B=[["b"]]), "sheets A, B. Choose one"),
        ("in.csv", b"id,id\n1,2\n", "'id' twice"),
        ("in.csv", b'id,text\n1,a\n2,"b\n3,c\n', "row on line 3"),
        ("in.json", b'[\n"a"\n', "not a JSON list"),
        ("in.json", b'{\n "data": [{"a": 1}]\n}', "If it holds the list"),
        ("in.json", b"[1, 2]", "one JSON object or string"),
        ("in.csv", b"Name, first;Town\nMeier, Anna;Bonn\n", "both commas and semicolons"),
        ("in.jsonl", b'{"a": NaN}', "Line 1 is not JSON, as it has NaN"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, name, content, words):
    with pytest.raises(PromptError, match=words):
        rows_of(tmp_path / name, content)


@pytest.mark.parametrize(
    ("text", "is_total"),
    [
        ("item,price\nPan,1.10\nMug,2.20\nTotal,3.30", True),
        ("item;price\nPan;1.000,50 €\nMug;\nCup;2,25 €\nSumme:;1.002,75 €", True),
        ("id,n\n1,4\n2,5\n3,6\nYhteensä,15", True),
        ("id,n\n1,4\n2,5\n3,6\n,15", True),
        ("id,n\n1,4\n2,5\n3,6\nTotal,", True),
        ("firm,n\nShell,4\nBP,5\nTotal,6", False),
        ("name,n\nAnn,1\nBob,2\nCy,2\nDi,5", False),
        ("id,n\n1,4\n2,5\n3,6\n3a,7", False),
    ],
)
def test_a_total_is_not_run_and_a_row_that_only_resembles_one_is(tmp_path, capsys, text, is_total):
    assert len(rows_of(tmp_path / "in.csv", text.encode())) == text.count("\n") - is_total
    assert ("is the total" in capsys.readouterr().err) == is_total


@pytest.mark.parametrize("mark", ";,|")
@pytest.mark.parametrize(
    "values",
    [
        "Nice/Works; a bit loud/Bad",
        "Nice/Works; loud/Bad; broke",
        "Works; loud/Bad; broke/Fine",
        "a;b/c;d/e/f",
        "Works; loud/Stars; 5/Fine",
    ],
)
def test_a_table_of_one_column_may_have_any_delimiter_in_a_value(tmp_path, values, mark):
    reviews = values.replace(";", mark).split("/")
    rows = rows_of(tmp_path / "in.csv", "\n".join(["review", *reviews]).encode())
    assert [row.value for row in rows] == [{"review": review} for review in reviews]


@pytest.mark.parametrize("rest", [b"", b"\nExported today"])
def test_one_column_that_could_be_a_table_under_a_title_needs_its_header_named(tmp_path, rest):
    file, content = tmp_path / "in.csv", b"Staff\nname;town\nAnn;Oslo" + rest
    with pytest.raises(PromptError, match="Pass --header"):
        rows_of(file, content)
    assert rows_of(file, content, header=1)[1].value == {"Staff": "Ann;Oslo"}
    assert rows_of(file, content, header=2)[0].value == {"name": "Ann", "town": "Oslo"}


def test_a_short_table_is_found_under_many_titles(tmp_path):
    rows = rows_of(tmp_path / "in.csv", b"Report\nMarch\nBy Ann\nDraft\nname;pending;done\nBob;1;2")
    assert [row.value for row in rows] == [{"name": "Bob", "pending": "1", "done": "2"}]


@pytest.mark.parametrize("missing", ["N/A", "NaN", "#DIV/0!", "n.a.", "tbd", "-"])
def test_a_first_row_that_lacks_its_figure_is_data(tmp_path, missing):
    rows = rows_of(tmp_path / "in.csv", f"name,score\nAnn,{missing}\nBob,5\nCy,7".encode())
    assert [row.value["score"] for row in rows] == [missing, "5", "7"]


def test_a_short_row_does_not_hide_the_delimiter(tmp_path):
    rows = rows_of(tmp_path / "in.csv", b"name;note\nAnn\nBob;late")
    assert [row.value for row in rows] == [{"name": "Ann", "note": ""}, {"name": "Bob", "note": "late"}]


def test_a_header_that_nothing_confirms_is_named(tmp_path, capsys):
    rows_of(tmp_path / "in.csv", b"Ann,Oslo\nBob,Rome\n")
    assert "'Ann, Oslo'. If that is data, pass --header 0" in capsys.readouterr().err
    rows_of(tmp_path / "in.csv", b"Ann,Oslo\nBob,Rome\n", header=1)
    rows_of(tmp_path / "in.csv", b"id,town\n1,Rome\n")
    assert not capsys.readouterr().err


def test_the_header_and_the_sheet_can_be_named(tmp_path):
    book = xlsx(A=[["a"]], B=[[2024], [7]])
    assert rows_of(tmp_path / "a", book, sheet="b", header=1) == [Row(2, {"2024": "7"})]
    assert rows_of(tmp_path / "a", book, sheet="A", header=0) == [Row(1, {"column_1": "a"})]


@pytest.mark.parametrize(
    ("content", "header", "values"),
    [
        ("Hi, my VPN fails\nLost card", 0, [["Hi, my VPN fails"], ["Lost card"]]),
        ("Ann, Oslo, 3\nBob, Rome", 0, [["Ann", "Oslo", "3"], ["Bob", "Rome", ""]]),
        (",n\n0,4\n1,6\n,n\n0,9", 1, [["0", "4"], ["1", "6"], ["0", "9"]]),
        ("item,n\nPixel 8,7\nKindle\niPhone 15,9", 1, [["Pixel 8", "7"], ["Kindle", ""], ["iPhone 15", "9"]]),
        ("Ann,Oslo\nBob", 0, [["Ann", "Oslo"], ["Bob", ""]]),
        ('text\n"Outlook" crashes\n"A ""jam"", again"', None, [['"Outlook" crashes'], ['A "jam", again']]),
        ('text\n"Two\nlines"\nJam', None, [["Two\nlines"], ["Jam"]]),
        ("id,text\n1,VPN\nid,text\n2,Card", None, [["1", "VPN"], ["2", "Card"]]),
        ("id,text,note\n1,VPN\n2,Card\n3,Jam,old", None, [["1", "VPN", ""], ["2", "Card", ""], ["3", "Jam", "old"]]),
    ],
)
def test_rows_as_people_type_and_join_them_are_read_whole(tmp_path, content, header, values):
    rows = rows_of(tmp_path / "in.csv", content.encode(), header=header)
    assert [list(row.value.values()) for row in rows] == values


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,text,rank\nA-1,Jam,low\nA-2,VPN down\nsince Monday,high\nA-3,Card,low", "line 4 has too few values"),
        ("Tickets\n\nDescription\nVPN fails\nLost card", "on line 1 or on line 3"),
        ('text\n"Two\nlines" more', "the line's end expected"),
    ],
)
def test_no_row_is_made_up_from_a_title_or_a_broken_line(tmp_path, content, cause):
    with pytest.raises(PromptError, match=cause):
        rows_of(tmp_path / "in.csv", content.encode())
