import asyncio
import sqlite3
from contextlib import closing

import pytest

from agent_core import Agent, ConfigurationError
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, Passage, calls, citations, code_mode, documents
from agent_tools.app.server.protocols import page_stream
from agent_tools.app.server.protocols.ai_sdk import Chunks
from agent_tools.records.citations import Retrieved
from agent_tools.sources.documents import index
from tests.tools.sources.documents.support import docx, xlsx
from tests.tools.sources.support import ask, make_files, run, use

RULES = docx("# Leave", "Staff get 27 holidays.", "# Parking", "Park behind the boathouse.", "# Pets", "No dogs.")


def paths(shelf, query, **options):
    return [passage.path for passage in shelf.search(query, **options)]


def test_a_passage_has_its_file_its_place_and_its_tables_header(tmp_path):
    rows = [["Fruit", "Price"], *([f"apple {number}", number] for number in range(300)), ["quince", 4.18]]
    table = "".join(f"{name},{price}\n" for name, price in rows).replace("quince", "medlar")
    make_files(tmp_path, {"hr/a.docx": RULES, "b.xlsx": xlsx(Prices=rows), "c.txt": "\n\nTides\nturn", "d.csv": table})
    shelf = documents(tmp_path)
    assert shelf.search("How many holidays?") == [Passage("hr/a.docx", "Leave", "# Leave\n\nStaff get 27 holidays.", 1)]
    (cells,), (lines,) = shelf.search("quince"), shelf.search("medlar")
    assert cells.place == "sheet Prices" and cells.text.startswith("| Fruit | Price |") and cells.number > 1
    assert lines.text.startswith("Fruit,Price\n") and lines.place.endswith("-302")
    assert shelf.search("tide")[0].place == "lines 3-4"


@pytest.mark.parametrize("titles", ["", "Fruit, 2024\n\n", "sep=;\n", "Report;;\nExported;today;\n;;\n"])
def test_the_header_of_a_csv_file_is_found_below_its_titles(tmp_path, titles):
    rows = "".join(f"apple;{number},50;ripe, red, and sweet\n" for number in range(99))
    make_files(tmp_path, {"a.csv": f"{titles}Fruit;Price;Note;Stock\n{rows}quince;4,18;;2"})
    assert documents(tmp_path).search("quince")[0].text.startswith("Fruit;Price;Note;Stock\napple")


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.csv", "|"), ("a.csv", "\t"), ("a.tsv", "\t")])
def test_a_tables_title_and_cells_may_hold_other_delimiters(tmp_path, name, delimiter):
    rows = [
        ["Fruit", "Price", "Note"],
        *(["apple", f"{number}.50", "ripe" + "; red" * (number % 4)] for number in range(99)),
    ]
    table = "".join(delimiter.join(row) + "\n" for row in [*rows, ["quince", "4.18", "hard; sour"]])
    make_files(tmp_path, {name: f"Prices; March; 2024\n{table}"})
    assert documents(tmp_path).search("quince")[0].text.startswith(delimiter.join(rows[0]) + "\napple")


@pytest.mark.parametrize("rule", ["|---|---|", "|:--|--:|", "| :-: | - |"])
def test_a_markdown_table_lends_its_header_however_it_is_ruled(tmp_path, rule):
    make_files(tmp_path, {"a.md": f"| Fruit | Price |\n{rule}\n" + "| apple | 1 |\n" * 99 + "| quince | 4 |\n"})
    assert documents(tmp_path).search("quince")[0].text.startswith("| Fruit | Price |")


def test_deeply_nested_html_keeps_its_text(tmp_path):
    make_files(tmp_path, {"a.html": "<script>hidden()</script>" + "<div>" * 2000 + "Nuts &amp; flanges"})
    assert [each.text for each in documents(tmp_path).search("flange")] == ["Nuts & flanges"]


def test_a_web_page_is_known_by_its_content(tmp_path):
    make_files(tmp_path, {"export.xls": "<HTML><h1>Parts</h1><table><tr><td>Flange</td><td>9</td></tr></table></HTML>"})
    (found,) = documents(tmp_path).search("flange")
    assert found.place == "Parts" and "| Flange | 9 |" in found.text


def test_words_are_found_in_their_other_forms_in_any_script(tmp_path):
    texts = {
        "MULLER": "Frau Müller",
        "Kündigungsfristen": "Die Kündigungsfrist",
        "книга": "с книгами",
        "天气": "今天天气很好",
        "학교": "학교에서 만나요",
        "كتاب": "قرأت الكتاب",
        "อาหาร": "ร้านอาหารไทย",
    }
    make_files(tmp_path, {str(number): text for number, text in enumerate(texts.values())})
    shelf = documents(tmp_path)
    assert [shelf.search(query)[0].text for query in texts] == list(texts.values())
    assert shelf.search('" OR * NEAR(') == shelf.search("") == []


# The last text answers the question.
QUESTIONS = {
    "Was kostet das Haus?": ["Der Zug fährt um acht.", "Alle Häuser sind verkauft."],
    "GROSSE Straßen?": ["Der Zug fährt um acht.", "Die große Strasse ist gesperrt."],
    "¿Qué país?": ["El tren sale a las ocho.", "Vendemos en doce países."],
    "Сколько стоят новые ёлки?": ["Поезд уходит в восемь.", "Цена новой елки выросла."],
    "Πόσες ημέρες άδειας;": ["Το τρένο φεύγει στις οκτώ.", "Η ΑΔΕΙΑ ΔΙΑΡΚΕΙ ΜΙΑ ΗΜΕΡΑ."],
    "Okul nerede?": ["Tren sekizde kalkar.", "Çocuklar okullarda yemek yer."],
    "İZMİR ılık mı?": ["Tren sekizde kalkar.", "Izmir'de hava ILIK."],
    "كم مدة الاجازة؟": ["يغادر القطار في الثامنة.", "يحق للموظف إِجَازَةٌ سنوية."],
    "कितनी छुट्टियाँ?": ["गाड़ी आठ बजे जाती है।", "हर साल बीस दिन की छुट्टी मिलती है।"],
    "ข้าวราคาเท่าไร": ["ข่าวราคาถูก", "ข้าวราคาถูก"],
    "Học sinh ở đâu?": ["Môn sinh học rất khó.", "Các học sinh đang ăn trưa trong sân."],
    "có khách sạn không": ["Khách đợi ở sân.", "Kha\u0301ch sa\u0323n nằm gần ga tàu."],
    "ﾊﾟｽﾜｰﾄﾞを変えたい": ["電車は八時に出ます。", "パスワードは毎月変更します。"],
    "휴가는 며칠인가요?": ["기차는 여덟 시에 떠납니다.", "직원은 휴가를 이십 일 받습니다."],
}


@pytest.mark.parametrize("question", QUESTIONS, ids=range(len(QUESTIONS)))
def test_a_question_finds_its_passage_among_other_languages(tmp_path, question):
    texts = dict.fromkeys(text for texts in QUESTIONS.values() for text in texts)
    make_files(tmp_path, {f"{number:02}": text for number, text in enumerate(texts)})
    assert [passage.text for passage in documents(tmp_path).search(question, limit=1)] == QUESTIONS[question][-1:]


@pytest.mark.parametrize("is_large", [False, True])
def test_the_index_follows_the_folder_and_is_kept(tmp_path, monkeypatch, is_large):
    monkeypatch.setattr(index, "_RACE_NS", 0)
    if is_large:
        monkeypatch.setattr(index, "_ALWAYS_SCANNED_FILES", 0)
        monkeypatch.setattr(index, "_SCAN_SHARE", 1e-9)
    make_files(tmp_path, {"a": "tide", "b/c": "tide", "d": "tide"})
    shelf = documents(tmp_path, index=tmp_path / "index")
    assert len(shelf.search("tide")) == 3
    (tmp_path / "a").write_text("winds")
    assert sorted(paths(shelf, "tide")) == ["b/c", "d"]
    (tmp_path / "d").rename(tmp_path / "b/e")
    assert sorted(paths(shelf, "tide")) == ["b/c", "b/e"] and shelf.refresh() == {}
    shelf.close()
    monkeypatch.setattr(index, "passages_of", None)
    assert paths(documents(tmp_path, index=tmp_path / "index"), "wind") == ["a"]


def test_a_shortlist_that_is_too_short_is_not_the_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_SHORTLIST", 2)
    make_files(tmp_path, {"1": "tide", "2": "tide quince", "3": "tide"})
    assert paths(documents(tmp_path), "tide quince", limit=1) == ["2"]
    assert len(paths(documents(tmp_path), "tide quince")) == 3


def test_secret_linked_and_broken_files_are_left_out_and_stop_nothing(tmp_path):
    key = "-----BEGIN PRIVATE KEY-----\ntide"
    folder = tmp_path / "docs"
    make_files(tmp_path, {"outside": "tide"})
    make_files(
        folder, {".env": "tide", "secrets.yaml": "tide", "k": key.encode("utf-16"), "x": RULES[:99], "ok": "tide"}
    )
    (folder / "link").symlink_to(tmp_path / "outside")
    shelf = documents(folder)
    assert paths(shelf, "tide") == ["ok"] and list(shelf.refresh()) == ["k", "link", "secrets.yaml", "x"]
    assert "Not searched: k, link" in use(shelf, "search_documents", query="quince").result


def test_another_database_is_never_taken_for_the_index(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        db.execute("CREATE TABLE files (name)")
    with pytest.raises(ConfigurationError, match="another program's"):
        documents(tmp_path, index=tmp_path / "db").search("a")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_user_sees_only_what_is_allowed(tmp_path, is_async):
    def allow(path, user):
        return asyncio.sleep(0, path.startswith(user)) if is_async else path.startswith(user)

    make_files(tmp_path, {"ann/a": "salary and more", "bob/x": b"\0", **{f"bob/{n}": "salary" for n in range(9)}})
    shelf = documents(tmp_path, allow=allow, embedder=lambda texts: [[1, len(text)] for text in texts])
    asked = [
        ask("search_documents", query="salary"),
        ask("read_around", id="bob/1#11137"),
        ask("search_documents", query=""),
    ]
    found, around, nothing = calls(run([shelf], asked, deps="ann").context)
    assert (
        list(found.details["passages"]) == ["ann/a#18889"] and around.status == "error" and "bob" not in nothing.result
    )


def test_only_passages_that_were_shown_are_cited(tmp_path):
    make_files(tmp_path, {"a.docx": RULES})
    shelf = documents(tmp_path)
    answer = "27 [a.docx#10608], behind [a.docx#24601]. See [b.pdf#1], [old/a.docx#10608], [a.docx#106080]."
    result = run([shelf], ask("search_documents", query="holidays"), answer)
    assert [(each.path, each.place) for each in citations(result)] == [("a.docx", "Leave")]
    assert "27 holidays" in citations(result)[0].text
    result = run([shelf], ask("read_around", id="[a.docx#37400]"), answer, context=result.context)
    assert [each.place for each in citations(result)] == ["Leave", "Parking"]
    result = run([code_mode([shelf])], ask("run_code", code="await search_documents(query='park')"), answer)
    assert [each.place for each in citations(result)] == ["Parking"]


def test_an_id_gives_the_same_text_or_says_that_the_file_changed(tmp_path):
    make_files(tmp_path, {"a.md": "# Leave\n27 days\n# Pets\nNo dogs"})
    result = run([documents(tmp_path)], ask("search_documents", query="leave"))
    (id,) = calls(result.context)[0].details["passages"]
    make_files(tmp_path, {"a.md": "# Leave\n27 days\n# Pets\nNo cats"})
    assert f"[{id}] Leave\n# Leave\n27 days" in use(documents(tmp_path), "read_around", id=id).result
    make_files(tmp_path, {"a.md": "# Parking\nIn the yard\n# Leave\n30 days"})
    for stale in (id, "a.md#1"):
        assert "file has changed" in use(documents(tmp_path), "read_around", id=stale).result
    result = run([documents(tmp_path)], ask("search_documents", query="yard"), f"[{id}]", context=result.context)
    assert [each.text for each in citations(result)] == ["# Leave\n27 days"]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.txt", ""),
        ("a.md", "# Staff\n"),
        ("a.html", "<p>"),
        ("a.eml", "From: ann@example.com\n\n"),
        ("a.eml", "From: ann@example.com\nContent-Type: text/html\n\n<p>"),
        ("a.eml", "From: ann@example.com\nContent-Disposition: attachment; filename=b.txt\n\n"),
    ],
)
def test_a_passage_says_that_its_encoding_was_guessed(tmp_path, name, start):
    text = start + "Grüße aus Köln. " * 200 + "Müller"
    make_files(tmp_path, {f"old/{name}": text.encode("cp1252"), f"new/{name}": text})
    old, new = (use(documents(tmp_path / age), "search_documents", query="Müller").result for age in ("old", "new"))
    assert old.count("Read as cp1252, which is a guess.") == 1 and "guess" not in new


def test_an_id_that_ends_with_another_cites_only_its_own_file(tmp_path):
    make_files(tmp_path, dict.fromkeys(["a.md", "Copy of a.md", "旧a.md"], "Tides fall"))
    answer = "[Source: Copy of a.md#14771] [旧a.md#14771]"
    result = run([documents(tmp_path)], ask("search_documents", query="tide"), answer)
    assert [each.path for each in citations(result)] == ["Copy of a.md", "旧a.md"]
    assert Retrieved(result.context.messages).invented_by(result.message) == []


def test_named_folders_keep_their_tools_and_their_ids_apart(tmp_path):
    make_files(tmp_path, {"a/x.md": "Tides rise", "b/x.md": "Tides fall"})
    shelves = [documents(tmp_path / "a"), documents(tmp_path / "b", name="Sea charts")]
    asked = [ask("search_documents", query="tide"), ask("Sea_charts__read_around", id="[Sea charts:x.md#14771]")]
    result = run(shelves, asked, "They fall [Sea charts:x.md#14771].")
    assert [(each.path, each.text) for each in citations(result)] == [("x.md", "Tides fall")]


def test_the_ai_sdk_is_told_of_a_cited_passage(tmp_path):
    make_files(tmp_path, {"a.docx": RULES})
    model = ScriptedModel(ask("search_documents", query="dogs"), "No [a.docx#37400].")
    chunks = Chunks([], Retrieved())
    sent = [
        chunk for event in Agent(model, tools=[documents(tmp_path)]).stream("Go") for chunk in chunks.translate(event)
    ]
    assert [chunk["title"] for chunk in sent if chunk["type"] == "source-document"] == ["a.docx, Pets"]


def test_an_embedder_adds_meaning_and_embeds_each_passage_once(tmp_path, monkeypatch):
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return [[1, 0] if "car" in text or "vehicle" in text else [0, 1] for text in texts]

    make_files(tmp_path, {"docs/1": "tides", "docs/2": "a car"})
    for version in (3, 3, 4):
        monkeypatch.setattr(index, "_VERSION", version)
        assert paths(documents(tmp_path / "docs", index=tmp_path / "index", embedder=embed), "vehicle") == ["2", "1"]
    assert sorted(embedded) == ["a car", "tides", "vehicle", "vehicle", "vehicle"]


def test_another_search_stands_behind_the_same_tool():
    async def search(query, deps):
        return [Passage("wiki/tides.html", "Spring", f"{query} for {deps}", 7)]

    result = run([documents(search)], ask("search_documents", query="High"), "At noon [wiki/tides.html#7]", deps="ann")
    assert [each.text for each in citations(result)] == ["High for ann"]


def test_an_index_that_is_deleted_while_in_use_is_made_again(tmp_path):
    folder, file = tmp_path / "documents", tmp_path / "index.sqlite3"
    make_files(folder, {"a.md": "alpha"})
    shelf = documents(folder, index=file)
    assert paths(shelf, "alpha") == ["a.md"]
    file.unlink()
    make_files(folder, {"b.md": "beta"})
    assert (paths(shelf, "alpha"), paths(shelf, "beta"), file.exists()) == (["a.md"], ["b.md"], True)


def test_a_turn_that_ends_just_as_the_page_joins_it_still_cites_earlier_passages(tmp_path, monkeypatch):
    make_files(tmp_path, {"a.md": "Staff get 27 holidays."})
    model = ScriptedModel(ask("search_documents", query="holidays"), "27 [a.md#18032].", "As I said [a.md#18032].")

    async def watch(chat):
        turn = await chat.astart("Sure?")
        monkeypatch.setattr(chat, "awatch", lambda: turn)
        monkeypatch.setattr(chat, "is_running", lambda: False)
        return [item async for item in page_stream._watch(chat) if isinstance(item, dict)]

    with Conversations(Agent(model, tools=[documents(tmp_path)]), "sqlite://") as store:
        store.open("a").send("How many?")
        assert "Staff get 27 holidays." in str(asyncio.run(watch(store.open("a"))))


def test_an_editors_backups_are_not_searched(tmp_path):
    old = ["leave.md~", "leave.md.BAK", "#leave.md#", "~WRL0001.tmp", "~$leave.docx"]
    make_files(tmp_path, dict.fromkeys(old, "Leave is 27 days.") | {"leave.md": "Leave is 31 days."})
    assert [passage.path for passage in documents(tmp_path).search("leave")] == ["leave.md"]
