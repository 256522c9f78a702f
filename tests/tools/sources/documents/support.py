"""Small documents, as bytes."""

import io
import zipfile

import xlsxwriter

_OPEN = "http://schemas.openxmlformats.org"
_WORD = f'xmlns:w="{_OPEN}/wordprocessingml/2006/main"'


def zipped(entries):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in entries.items():
            archive.writestr(name, text)
    return content.getvalue()


def docx(*paragraphs, **parts):
    """A paragraph is its text, "# " and a heading, or XML. Each of ``parts`` is the text of another part."""

    def xml(text):
        level = '<w:pPr><w:outlineLvl w:val="0"/></w:pPr>' * text.startswith("# ")
        return text if text.startswith("<") else f"<w:p>{level}<w:r><w:t>{text.removeprefix('# ')}</w:t></w:r></w:p>"

    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
    link = f'Id="a" Type="{_OPEN}/officeDocument/2006/relationships/officeDocument" Target="word/document.xml"'
    return zipped(
        {
            "[Content_Types].xml": f'<Types xmlns="{_OPEN}/package/2006/content-types">'
            f'<Override PartName="/word/document.xml" ContentType="{kind}"/></Types>',
            "_rels/.rels": f'<Relationships xmlns="{_OPEN}/package/2006/relationships"><Relationship {link}/>'
            "</Relationships>",
            "word/document.xml": f"<w:document {_WORD}><w:body>{''.join(map(xml, paragraphs))}</w:body></w:document>",
            **{f"word/{name}.xml": f"<w:part {_WORD}>{xml(text)}</w:part>" for name, text in parts.items()},
        }
    )


def xlsx(change=None, **sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yy", "in_memory": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        if change:
            change(sheet)
    return content.getvalue()
