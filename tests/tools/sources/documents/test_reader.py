import base64
import datetime
import io
import json
import unicodedata
from email.message import EmailMessage

import pptx
import pytest
import xlsxwriter
from aspose.email_foss.msg import MapiMessage
from mcp import types

from agent_core import Media, PromptError
from agent_tools import files
from agent_tools.sources.documents import reader
from agent_tools.sources.documents.decoding import decode
from agent_tools.sources.documents.formats import from_html
from agent_tools.sources.mcp.results import with_address
from tests.support.shared import SHARED, require_shared
from tests.tools.sources.documents.support import docx, xlsx, zipped
from tests.tools.sources.support import make_files, pdf_of, use

MINUTES = docx("# Slipway", "It closes in March.")
CELL = {"cell_type": "code", "source": ["x = 1\n", "plot()"], "outputs": [{"data": {"image/png": "AAAA"}}]}
NOTEBOOK = json.dumps({"cells": [CELL], "metadata": {}, "nbformat": 4}, indent=1)


def sections(content):
    return {place: text.strip() for place, text, _ in reader.read(content).sections}


def test_every_file_of_the_formats_own_libraries_is_read():
    require_shared()
    texts = {file.name: reader.read(file.read_bytes()) for file in (SHARED / "documents").glob("*.*")}
    assert len(texts) > 50 and all(document.kind for document in texts.values())
    for name, words in {
        "calamine_date_1904.xls": "| 2021-01-01 | 15 |",
        "calamine_date.xlsx": "255:10:10",
        "calamine_errors.xlsx": "#DIV/0!",
        "mammoth_footnotes.docx": "A tachyon walks into a bar.",
        "mammoth_comments.docx": "A tachyon walks into a bar.",
        "mammoth_text-box.docx": "Datum plane",
        "pypptx_cht-charts.pptx": "Series 1: Category 1 = 4.3",
        "nbformat_test3.ipynb": "[Output]\nhello",
    }.items():
        assert words in texts[name].text, name


def test_a_word_file_has_its_headings_insertions_and_margins():
    changed = (
        "<w:p><w:ins><w:r><w:t>April</w:t></w:r></w:ins><w:del><w:r><w:delText>May</w:delText></w:r></w:del></w:p>"
    )
    found = sections(docx("Minutes", "# Slipway", changed, header1="Draft", comments="Ask Ann"))
    assert found == {"": "Minutes", "Slipway": "# Slipway\n\nApril", "page header": "Draft", "comments": "Ask Ann"}


def test_a_workbook_has_dates_values_merged_cells_and_notes():
    def change(sheet):
        sheet.merge_range("A3:A4", "Quince")
        sheet.write_formula("C4", "=C3*2", None, 0.1 + 0.2)
        sheet.write_comment("B3", "Late")

    rows = [["Harvest"], ["Crop", "Day", "Kilos"], ["", datetime.date(2025, 3, 4), 418], ["", "NA"]]
    assert reader.read(xlsx(change, Crops=rows)).text.splitlines() == [
        "[Sheet Crops]",
        "| Harvest |  |  |",
        "| Crop | Day | Kilos |",
        "| --- | --- | --- |",
        "| Quince | 2025-03-04 | 418 |",
        "| Quince | NA | 0.3 |",
        "[Notes on cells]",
        "B3: Late",
    ]


def test_a_code_keeps_its_zeros_and_a_formula_without_a_value_is_no_blank():
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        book.add_worksheet("Other").write_row("AA2", [1, 2, 3, 4])
        sheet = book.add_worksheet("Towns")
        sheet.write_row("AA2", [1067, "Dresden"], book.add_format({"num_format": "00000"}))
        sheet.write_formula("AC2", "=AA2*2", None, "")
        sheet.write("AD2", 7)
    assert [sheet.rows for sheet in reader.sheets(content.getvalue())] == [
        [[2, ["1", "2", "3", "4"]]],
        [[2, ["01067", "Dresden", "[=AA2*2, not calculated]", "7"]]],
    ]


@pytest.mark.parametrize(
    ("value", "format", "shown"),
    [
        (21341234, r"00000\-0000", "02134-1234"),
        (612345678, '0#" "##" "##" "##" "##', "06 12 34 56 78"),
        (123, '"INV-"00000', "INV-00123"),
        (123456, "000", "123456"),
        (1234, '"$"0', "1234"),
        (1234, "#,##0.00", "1234"),
    ],
)
def test_a_code_is_read_as_its_format_shows_it(value, format, shown):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        book.add_worksheet().write("A1", value, book.add_format({"num_format": format}))
    assert reader.sheets(content.getvalue())[0].rows == [[1, [shown]]]


def box(state):
    begin = f'<w:fldChar w:fldCharType="begin"><w:ffData><w:checkBox>{state}</w:checkBox></w:ffData></w:fldChar>'
    return [begin, "<w:instrText>FORMCHECKBOX</w:instrText>", '<w:fldChar w:fldCharType="end"/>']


RAISED = '<w:rPr><w:vertAlign w:val="superscript"/></w:rPr>'


@pytest.mark.parametrize(
    ("runs", "text"),
    [
        (["<w:t>10</w:t>", f"{RAISED}<w:t>6</w:t>"], "10^6"),
        (["<w:t>1</w:t>", f"{RAISED}<w:t>st</w:t>"], "1st"),
        (["<w:t>10</w:t><w:noBreakHyphen/><w:t>15</w:t>"], "10-15"),
        (["<w:t>50</w:t>", '<w:sym w:font="Symbol" w:char="F06D"/>', "<w:t>g</w:t>"], "50\u03bcg"),
        (['<w:sym w:font="Symbol" w:char="F0A3"/>', "<w:t>8</w:t>"], "≤8"),
        ([*box('<w:default w:val="0"/><w:checked/>'), "<w:t>Yes</w:t>", *box('<w:default w:val="0"/>')], "☒Yes☐"),
    ],
)
def test_words_markup_for_characters_changes_no_figure(runs, text):
    assert sections(docx(f"<w:p>{''.join(f'<w:r>{run}</w:r>' for run in runs)}</w:p>")) == {"": text}


def test_a_row_in_a_content_control_is_read():
    first, second = (f"<w:tr><w:tc><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:tc></w:tr>" for text in ("Item", "Rope"))
    control = f'<w:sdt><w:sdtPr><w:id w:val="1"/></w:sdtPr><w:sdtContent>{second}</w:sdtContent></w:sdt>'
    assert "Rope" in sections(docx(f"<w:tbl>{first}{control}</w:tbl>"))[""]


def test_a_power_stays_apart_on_a_slide_and_on_a_page():
    deck, content = pptx.Presentation(), io.BytesIO()
    title = deck.slides.add_slide(deck.slide_layouts[0]).shapes.title
    title.text = "10"
    power = title.text_frame.paragraphs[0].add_run()
    power.text = "6"
    power.font._element.set("baseline", "30000")
    deck.save(content)
    assert sections(content.getvalue()) == {"slide 1": "10^6"}
    assert from_html("<p>10<sup>6</sup></p>").startswith("10^6")


def test_slides_have_their_numbers_and_notes():
    deck, content = pptx.Presentation(), io.BytesIO()
    for title in ("Tides", "Winds"):
        slide = deck.slides.add_slide(deck.slide_layouts[0])
        slide.shapes.title.text = title
    slide.notes_slide.notes_text_frame.text = "Speak up"
    deck.save(content)
    assert sections(content.getvalue()) == {"slide 1": "Tides", "slide 2": "Winds\n\nNotes: Speak up"}


def test_opendocument_is_read():
    names = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "text", "table"))
    cell = '<table:table-cell office:value-type="float" office:value="7"/>'
    for kind, body, expected in [
        ("text", '<text:h text:outline-level="1">Tides</text:h>', {"Tides": "# Tides"}),
        (
            "spreadsheet",
            f'<table:table table:name="A"><table:table-row>{cell}</table:table-row></table:table>',
            {"sheet A": "| 7 |\n| --- |"},
        ),
    ]:
        inner = f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
        entries = {"mimetype": f"application/vnd.oasis.opendocument.{kind}", "META-INF/manifest.xml": "<manifest/>"}
        entries["content.xml"] = f"<office:document-content {names}>{inner}</office:document-content>"
        assert sections(zipped(entries)) == expected


def test_mail_has_its_headers_text_and_attachments():
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "ann@example.com", "Grüße"
    mail.set_content("<p>Café <b>closed</b></p>", subtype="html", charset="latin-1", cte="base64")
    for name, content in {"a.docx": MINUTES, "b.bin": b"\0\1\2"}.items():
        mail.add_attachment(content, "application", "octet-stream", filename=name)
    found = sections(mail.as_bytes())
    assert found[""] == "From: ann@example.com\nSubject: Grüße\n\nCafé **closed**"
    assert "closes in March" in found["attachment a.docx"] and found["attachment b.bin"].startswith("Not read")


def test_outlooks_mail_is_read_with_what_is_attached():
    mail = MapiMessage.create("Grüße", "Café closed")
    mail.add_recipient("ann@example.com")
    mail.add_attachment("a.docx", MINUTES)
    mail.add_embedded_message_attachment(MapiMessage.create("Earlier", "Café open"), filename="b.msg")
    found = sections(mail.to_bytes())
    assert all(words in found[""] for words in ("ann@example.com", "Subject: Grüße", "\n\nCafé closed"))
    assert "closes in March" in found["attachment a.docx"] and "Not read" in found["attachment b.msg"]


def test_mail_keeps_the_text_after_an_attachment_and_text_without_a_known_charset():
    parts = [
        b"Content-Type: text/plain; charset=unknown-8bit\n\n" + "Grüße aus Köln".encode("cp1252"),
        b"Content-Type: text/plain\nContent-Disposition: inline; filename=a.txt\n\nAttached",
        b"Content-Type: text/plain\n\n" + "Schöne Größe".encode("cp1252"),
    ]
    head = b"From: ann@example.com\nMIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n"
    found = sections(b"\n--b\n".join([head, *parts]) + b"\n--b--\n")
    guess = "[Read as cp1252, which is a guess.]"
    text = f"From: ann@example.com\n\n{guess}\nGrüße aus Köln\n{guess}\nSchöne Größe"
    assert found == {"": text, "attachment a.txt": "Attached"}


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("utf-8", ["é", "£5", "Привет", "東京", "one\ftwo", "\x1b[31mFAIL\x1b[0m"]),
        ("cp1252", ["Müller", "un café noir", "Price: £12.50 each", "¥300", "ação"]),
        ("cp1251", ["Привет", "Иван, 5", "5 руб"]),
        ("cp932", ["こんにちは世界"]),
    ],
)
def test_a_few_words_keep_their_alphabet(encoding, texts):
    for text in (form.format(text) for text in texts for form in ("{}\n", "id,text\r\n1,{}\r\n")):
        assert decode(text.encode(encoding)) == (text, encoding)


@pytest.mark.parametrize("text", ["Café", "£5", "à", "3 \xd7 4", "è vero"])
def test_too_few_words_to_tell_the_encoding_are_shown_with_the_guess(text):
    document = reader.read(content := text.encode("cp1252"))
    assert document.text.encode(document.encoding) == content
    assert document.text_with_notice.startswith(f"[Read as {document.encoding}, which is a guess.]")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (MINUTES[:-40], "damaged"),
        (zipped({"a.txt": "a"}), "neither text nor a document"),
        (docx("a" * 2**21), "unpacked, it is larger than the limit"),
        (xlsx(lambda sheet: sheet.write("XFD1048576", 1), A=[[1]]), "too large"),
    ],
    ids=["cut", "archive", "packed", "sparse"],
)
def test_a_file_that_cannot_be_read_says_why(content, words, monkeypatch):
    monkeypatch.setattr(reader, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(ValueError, match=words):
        reader.read(content)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("agent_core._internal.extras._is_installed", lambda module: False)
    make_files(tmp_path, {"a.docx": MINUTES})
    assert "[documents]" in use(files(tmp_path), "read_file", path="a.docx").result


def test_the_file_tools_read_a_document_by_its_content_and_never_break_it(tmp_path):
    make_files(tmp_path, {"a.txt": MINUTES})
    group = files(tmp_path, needs_approval=False)
    assert use(group, "read_file", path="a.txt").result == "# Slipway\n\nIt closes in March.\n"
    assert use(group, "edit_file", path="a.txt", old="March", new="May").status == "error"
    for path in ("a.txt", "b.docx", "b.XLSX", "b.pdf", "b.ipynb"):
        assert use(group, "write_file", path=path, content="Dear Ann").status == "error"
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"a.txt": MINUTES}


def test_a_notebook_is_edited_as_it_is_read(tmp_path):
    make_files(tmp_path, {"a.ipynb": NOTEBOOK})
    group = files(tmp_path, needs_approval=False)
    assert use(group, "read_file", path="a.ipynb").result == "[Cell 1, code]\nx = 1\nplot()\n[Output]\n(not text)\n"
    use(group, "edit_file", path="a.ipynb", old="1\nplot()", new='2\nplot("é")')
    assert json.loads((tmp_path / "a.ipynb").read_bytes())["cells"] == [CELL | {"source": ["x = 2\n", 'plot("é")']}]


def test_an_attachment_is_sent_as_text(tmp_path):
    decomposed = unicodedata.normalize("NFD", "Müller")
    make_files(tmp_path, {"a.docx": MINUTES, "b.csv": "Müller".encode("cp1252"), "c": decomposed, "d": MINUTES[:99]})
    assert "closes in March" in Media.from_path(tmp_path / "a.docx").as_text().text
    assert Media.from_path(tmp_path / "b.csv").as_text().text.endswith("[Read as cp1252, which is a guess.]\nMüller")
    assert Media.from_path(tmp_path / "c").as_text().text.endswith(decomposed)
    with pytest.raises(PromptError, match="d cannot be read"):
        Media.from_path(tmp_path / "d")


@pytest.mark.parametrize("content", [MINUTES, pdf_of("March"), "March".encode("utf-16")], ids=["docx", "pdf", "utf-16"])
def test_an_mcp_resource_is_read(content):
    resource = types.BlobResourceContents(uri="a://b", blob=base64.b64encode(content).decode())
    assert "March" in with_address(resource)[0]


def test_an_mcp_resource_that_is_only_labelled_as_a_pdf_gives_a_note():
    resource = types.BlobResourceContents(uri="a://b", blob="AAEC", mime_type="application/pdf")
    assert "cannot be shown" in with_address(resource)[0]


def test_a_log_that_ends_inside_a_character_is_read_and_not_spoilt(tmp_path):
    content = ("Größe für Müller\n" * 200 + "ü").encode()[:-1]
    (tmp_path / "a.log").write_bytes(content)
    group = files(tmp_path, needs_approval=False)
    assert "Größe für Müller" in str(use(group, "read_file", path="a.log", end_line=1))
    use(group, "edit_file", path="a.log", old="Müller\n\ufffd", new="Meier")
    assert (tmp_path / "a.log").read_bytes() == content


def test_rtf_joins_no_figures():
    lowered = rb"{\rtf1 a\super0 25 x\super\nosupersub  12 10{\super \endash 3} 10{\up6 6}\par}"
    assert reader.read(lowered).text.strip() == "a25 x 12 10^\N{EN DASH}3 10^6"
    rtf = (
        rb"{\rtf1 10{\super 6} or 10{\super\insrsid5 -3}, 1{\super st}: {\deleted\revauthdel1 100}200 C:\\deleted\par}"
    )
    assert reader.read(rtf).text.strip() == r"10^6 or 10^-3, 1st: ~~100~~200 C:\\deleted"
