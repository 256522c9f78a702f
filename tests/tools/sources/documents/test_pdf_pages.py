import pytest

from agent_tools.sources.documents import reader
from tests.tools.sources.support import pdf_of


def lines_of(*placed, fields="", matrix="1 0 0 1", more="", font="/Encoding/WinAnsiEncoding"):
    """Reads a page that has each (x, y, text), and these annotations."""
    drawing = "".join(f") Tj {matrix} {x} {y} Tm ({text}" for x, y, text in placed)
    page = pdf_of(drawing).replace(b"/Type/Page/", f"/Annots[{fields}]/Type/Page/".encode())
    page = page.replace(b"/Encoding/WinAnsiEncoding", font.encode())
    form = page.replace(b"/Type/Catalog", b"/Type/Catalog/AcroForm<</Fields[]>>")
    form = form.replace(b"trailer", f"{more}trailer".encode())
    return reader.read(form).sections[0].text.splitlines()


def field(x, y, name, more):
    return f"<</Type/Annot/Subtype/Widget/F 4/T({name})/Rect[{x} {y - 4} {x + 50} {y + 12}]{more}>>"


def test_an_empty_cell_moves_no_value_to_another_column():
    rows = {80: ["Item", "Debit", "Credit"], 60: ["Rent", "900", ""], 40: ["Salary", "", "3000"]}
    header, rent, salary = lines_of(*((20 + 80 * n, y, cell) for y in rows for n, cell in enumerate(rows[y]) if cell))
    assert (rent.index("900"), salary.index("3000")) == (header.index("Debit"), header.index("Credit"))


def test_a_table_that_is_printed_sideways_keeps_its_columns():
    placed = [(20, 0, "Item"), (20, 40, "In"), (20, 70, "Out"), (40, 0, "Tax"), (40, 70, "9")]
    header, tax = lines_of(*placed, matrix="0 1 -1 0")
    assert tax.index("9") == header.index("Out")


def test_a_sideways_label_does_not_turn_the_page():
    label = "Item) Tj 0 1 -1 0 280 10 Tm (Label"
    lines = lines_of((20, 80, "Owed"), (120, 80, "Paid"), (20, 60, label), (20, 40, "Tax"), (120, 40, "9000"))
    assert lines[-1].index("9000") == lines[0].index("Paid")


def test_a_stamp_is_read():
    drawing = "BT /F 9 Tf 2 4 Td (VOID) Tj ET"
    form = f"/Subtype/Form/BBox[0 0 50 16]/Resources<</Font<</F 3 0 R>>>>/Length {len(drawing)}"
    stamp = "<</Type/Annot/Subtype/Stamp/F 4/Rect[90 10 140 26]/AP<</N 9 0 R>>>>"
    more = f"9 0 obj\n<<{form}>>stream\n{drawing}\nendstream\nendobj\n"
    assert lines_of((20, 80, "Invoice"), fields=stamp, more=more) == ["Invoice", "VOID"]


def test_prose_keeps_its_single_spaces():
    assert lines_of((90, 80, "It closes in March.")) == ["It closes in March."]


def test_a_forms_fields_stand_beside_their_labels():
    fields = [
        field(90, 80, "buyer", "/FT/Tx/V()"),
        field(90, 60, "seller", "/FT/Tx/V(Ann)"),
        field(90, 40, "c1", "/FT/Btn/V/Yes/AS/Yes/AP<</N<</Yes null/Off null>>>>"),
        field(220, 40, "c2", "/FT/Btn/V/Off/AS/Off"),
        field(90, 15, "port", "/FT/Ch/Ff 131072/Opt[[(no)(Oslo)][(se)(Lund)]]/V(se)"),
        field(160, 15, "pin", "/FT/Tx/Ff 8192/V(4711)"),
    ]
    labels = [(20, 80, "Buyer:"), (20, 60, "Seller:"), (20, 40, "Insured"), (170, 40, "Paid")]
    assert [" ".join(line.split()) for line in lines_of(*labels, fields="".join(fields))] == [
        "Buyer:",
        "Seller: [seller: Ann]",
        "Insured [c1: ticked] Paid [c2: not ticked]",
        "[port: Lund]",
    ]


def test_arabic_letters_are_in_the_order_in_which_they_are_read():
    """As a browser prints them: each joined letter is drawn by itself, from the left, with the letter that it is."""
    letters = "".join(f") Tj /Span<</ActualText<FEFF{ord(letter):04X}>>>BDC (x) Tj EMC (" for letter in "مرحبا"[::-1])
    assert lines_of((20, 50, letters)) == ["مرحبا"]


def table_of(rows, step):
    """Reads rows whose cells end ``step`` points apart, in a font that has their letters, each 6 points wide."""
    letters = sorted({letter for row in rows for letter in "".join(row) if not letter.isascii()})
    codes = {ord(letter): f"\\{code:o}" for code, letter in enumerate(letters, 128)}
    names = "".join(f"/uni{ord(letter):04X}" for letter in letters)
    placed = [
        (
            170 + step * (across - 1) - 6 * len(cell),
            80 - 20 * down,
            cell if cell.isascii() else cell[::-1].translate(codes),
        )
        for down, row in enumerate(rows)
        for across, cell in enumerate(row)
    ]
    font = f"/Encoding<</Differences[128{names}]>>/FirstChar 0/LastChar 255/Widths[{'500 ' * 256}]"
    return lines_of(*sorted(placed, key=lambda cell: (-cell[1], cell[0])), font=font)


@pytest.mark.parametrize("words", [("פריט", "חובה", "זכות", "שכר דירה"), ("البند", "مدين", "دائن", "إيجار منزل")])
def test_a_table_that_runs_from_the_right_keeps_its_columns(words):
    item, debit, credit, rent = words
    rows = [[item, debit, credit], [rent, "", "9000"], ["", "1500", "2000"], ["Visa", "7700", ""]]
    header, first, second, third = table_of(rows, -90)
    assert header.split() == [item, debit, credit] and first.startswith(rent) and third.startswith("Visa")
    assert first.index("9000") == second.index("2000") == header.index(credit)
    assert second.index("1500") == third.index("7700") == header.index(debit)


def test_a_name_in_hebrew_does_not_turn_its_row_of_an_english_table():
    header, row = table_of([["Name", "Owed", "Paid"], ["שלום", "", "7700"]], 90)
    assert row.startswith("שלום") and row.index("7700") == header.index("Paid")
