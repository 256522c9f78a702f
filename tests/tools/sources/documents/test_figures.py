"""A figure must mean to the model what it means to a person who opens the file."""

import datetime
import io
from email.message import EmailMessage

import pptx
import pytest
import xlsxwriter
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from agent_tools.sources.documents import reader
from agent_tools.sources.documents.passages import passages_of
from tests.tools.sources.documents.support import zipped


def workbook(fill):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        fill(book.add_worksheet(), book.add_format)
    return file.getvalue()


def header_above(word, content, name):
    return next(each.text for each in passages_of(content, name) if word in each.text).split("\n")[0]


def test_a_passage_has_the_header_of_its_own_table():
    rows = [["Customer", "Revenue"], ["Ann", 5], [], ["Bob", 6], [], ["Supplier", "Debt"]]
    rows += [[f"Firm{number}", number] for number in range(200)]
    content = workbook(lambda sheet, _: [sheet.write_row(number, 0, row) for number, row in enumerate(rows)])
    assert header_above("Firm150", content, "a.xlsx") == "| Supplier | Debt |"
    assert reader.read(content).text.count("| --- | --- |") == 2
    statement = "\n".join(";".join(map(str, row)) for row in [["Statement", "March"], *rows[4:]])
    assert header_above("Firm150", statement.encode(), "a.csv") == "Supplier;Debt"


@pytest.mark.parametrize("row", ["Bob,n/a", "Bob,-", "Bob,#DIV/0!", "Costs,EUR", "-,bar"])
def test_a_row_without_figures_is_no_header(row):
    table = "\n".join(["Name,Pay", "Ann,5", "", row, *(f"Firm{number},{number}" for number in range(200))])
    assert header_above("Firm150", table.encode(), "a.csv") == "Name,Pay"


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ('_($* #,##0.00_);_($* (#,##0.00);_($* "-"??_);_(@_)', "-5 $"),
        ('0" Dr";0" Cr"', "-5"),
        ('[<1]0" ct";0" ct"', "-5"),
        ('#,##0,.0"k"', "-5"),
        ('0\\.0000"万"', "-5"),
        ('"Yes";"Yes";"Yes"', "-5"),
    ],
)
def test_a_unit_is_given_only_where_it_is_true_of_the_value(code, shown):
    content = workbook(lambda sheet, style: sheet.write(0, 0, -5, style({"num_format": code})))
    assert reader.read(content).text.splitlines()[1] == f"| {shown} |"


def test_a_sheet_says_what_is_merged_hidden_raised_or_struck_and_in_which_unit():
    def fill(sheet, style):
        sheet.write_row(0, 0, ["Item", "Price", "Shipping"])
        sheet.merge_range("C2:C3", 15, style())
        for number, code in enumerate(["#,##0.00 [$€-407]", '"CHF" 0', '0,"k"', "0%"], 1):
            sheet.write_row(number, 0, [f"i{number}", 2], style({"num_format": code}))
        sheet.set_row(4, options={"hidden": True})
        sheet.write_rich_string("A6", "10", raised := style({"font_script": 1}), "-", raised, "6")
        sheet.write_rich_string("B6", style({"font_strikeout": True}), "100", "80")

    assert reader.read(content := workbook(fill)).text.splitlines()[3:] == [
        "| i1 | 2 € | 15 |",
        "| i2 | 2 CHF | 15 (merged with above) |",
        "| i3 | 2 |  |",
        "| i4 (hidden row) | 2 (shown as 200%) |  |",
        "| 10^-6 | ~~100~~80 |  |",
    ]
    assert reader.sheets(content)[0].rows[2][1] == ["i2", "2", "15"]


def test_an_opendocument_sheet_says_how_a_figure_with_a_unit_is_shown():
    def cell(value, shown):
        return f'<table:table-cell office:value-type="float" office:value="{value}"><text:p>{shown}</text:p>'

    figures = [(0.15, "15%"), (2.567, "2.6 kg"), (42, "00042"), (1234.5, "1,234.50")]
    row = "".join(f"<table:table-cell/>{cell(*figure)}</table:table-cell>" for figure in figures)
    spaces = "".join(f' xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    sheet = f'<table:table table:name="A"><table:table-row>{row}</table:table-row></table:table>'
    body = f"<office:body><office:spreadsheet>{sheet}</office:spreadsheet></office:body>"
    parts = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "META-INF/manifest.xml": "<manifest/>"}
    file = zipped(parts | {"content.xml": f"<office:document-content{spaces}>{body}</office:document-content>"})
    shown = "| 0.15 (shown as 15%) | 2.567 (shown as 2.6 kg) | 42 (shown as 00042) | 1234.5 |"
    assert reader.read(file).text.splitlines()[1] == shown
    assert reader.sheets(file)[0].rows[0][1] == ["0.15", "2.567", "42", "1234.5"]


def test_a_chart_has_its_dates_and_outer_labels_and_a_hidden_slide_says_so():
    by_day, by_quarter = CategoryChartData(), CategoryChartData()
    by_day.categories = [datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)]
    year = by_quarter.add_category("2024")
    for quarter in ("Q1", "Q2"):
        year.add_sub_category(quarter)
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    slide.element.set("show", "0")
    for data in (by_day, by_quarter):
        data.add_series("Users", [5, 6], '0" m/d"')
        slide.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 9, 9, data)
    deck.save(file := io.BytesIO())
    text = reader.read(file.getvalue()).text
    assert text.startswith("[Slide 1 of 1 (hidden)]")
    assert "Users: 2024-01-01 = 5, 2024-02-01 = 6" in text and "Users: 2024 Q1 = 5, 2024 Q2 = 6" in text


def test_opendocument_keeps_a_raised_number_apart():
    spaces = "".join(f' xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "style", "text"))
    content = f"""<office:document-content{spaces}><office:automatic-styles>
        <style:style style:name="T1" style:family="text"><style:text-properties style:text-position="super 58%"/>
        </style:style></office:automatic-styles><office:body><office:text>
        <text:p>10<text:span text:style-name="T1">6</text:span></text:p>
        </office:text></office:body></office:document-content>"""
    file = zipped({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})
    assert reader.read(file).text.strip() == "10^6"


def test_a_mail_loses_no_part_and_shows_no_secret():
    mail = EmailMessage()
    mail["From"] = "ann@example.com"
    mail.set_content("\n")
    mail.add_alternative("<p>Pay 50 €</p>".encode("cp1252"), "text", "html", params={"charset": "iso-8859-1"})
    mail.add_alternative("BEGIN:VEVENT\nLOCATION:Quay 7", "calendar")
    mail.add_attachment("5 zł", charset="iso-8859-2", filename="price.txt")
    mail.add_attachment("PASSWORD=hunter2", filename=".env")
    for content, label in (("Müller".encode(), "windows-1252"), (b"\xff\0", "binary")):
        mail.add_attachment(content, "text", "plain", filename="mislabelled.txt", params={"charset": label})
    text = reader.read(mail.as_bytes()).text
    assert all(piece in text for piece in ("Pay 50 €", "Quay 7", "5 zł", "Müller", "may hold secrets"))
    assert "hunter2" not in text


def test_a_short_plain_body_is_kept():
    mail = EmailMessage()
    mail["From"] = "ann@example.com"
    mail.set_content("Your code is 482913.")
    mail.add_alternative(f"<p>{'All rights reserved. ' * 9}</p>", "html")
    assert reader.read(mail.as_bytes()).text.endswith("Your code is 482913.\n")
