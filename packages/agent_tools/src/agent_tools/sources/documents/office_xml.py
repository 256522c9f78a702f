"""Markup that the converters of office documents drop, rewritten as the text that it stands for.

Without it they would give wrong figures: 10⁶ as 106, 10-15 as 1015, and 50 µg as 50 g.
"""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Callable

_PARTS = re.compile(
    r"(word/(document|footnotes|endnotes|comments|(header|footer)\d*)|ppt/slides/[^/]+|xl/sharedStrings|content)\.xml"
)
_IN_RUN = r"(?:(?!</\w:r>).){0,2000}?"
_IN_CELLS_RUN = r"(?:(?!</r>).){0,2000}?"
_NUMBER = r"(?=[-+\u2212\u2013]?\d|[-\u2212\u2013]<)"
# The Symbol font's characters by their codes: its Greek, and the signs that stand beside figures.
_SYMBOLS = {
    **dict(enumerate("ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", 0x41)),
    **dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ", 0x61)),
    **dict(zip(b"\x2d\xa3\xa5\xae\xb0\xb1\xb3\xb4\xb8\xb9\xbb", "-≤∞→°±≥×÷≠≈", strict=True)),
}
_CHECKED = re.compile(r'<w:(checked|default)(?: w:val="(\w+)")? ?/>')


def _symbol(tag: re.Match[str]) -> str:
    code = re.search(r'w:char="(?:F0|00)?([\dA-F]{2})"', tag[0], re.IGNORECASE)
    known = _SYMBOLS.get(int(code[1], 16)) if code and 'w:font="Symbol"' in tag[0] else None
    return f"<w:t>{known or '[symbol]'}</w:t>"


def _check_box(field: re.Match[str]) -> str:
    values = dict(_CHECKED.findall(field[0]))
    is_checked = values.get("checked", values.get("default", "0")) not in ("0", "false", "off")
    return f"<w:t>{'☒' if is_checked else '☐'}</w:t>{field[0]}"


_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (rf'<w:vertAlign w:val="superscript" ?/>{_IN_RUN}<w:t(?: [^>]*)?>{_NUMBER}', r"\g<0>^"),
    (rf' baseline="[1-9]\d*"{_IN_RUN}<a:t>{_NUMBER}', r"\g<0>^"),
    (rf'<vertAlign val="superscript" ?/>{_IN_CELLS_RUN}<t(?: [^>]*)?>{_NUMBER}', r"\g<0>^"),
    (rf'(<strike(?: val="(?:1|true)")? ?/>{_IN_CELLS_RUN}<t(?: [^>]*)?>)([^<]+)', r"\1~~\2~~"),
    (r"<w:noBreakHyphen ?/>", "<w:t>-</w:t>"),
    (r"<w:sym [^<>]*/>", _symbol),
    (rf'<w:fldChar w:fldCharType="begin"><w:ffData>{_IN_RUN}<w:checkBox>{_IN_RUN}</w:checkBox>', _check_box),
]
# An escaped backslash is matched too, so that no command is seen to begin inside it.
_IN_RTF = re.compile(
    rb"""\\\\ | (\\deleted)(?![a-z])
    | ( \\(?:super|up[1-9]\d*+)(?![a-z\d])
        (?:\s*+ \\(?!nosupersub|plain|par|chftn|endash|u\d|up0|super0)[a-z]++-?\d*+){0,30}+ \s*+
      ) (?=[-+]?\d | \\endash | \\u8722)""",
    re.VERBOSE,
)
# OpenDocument says it in a style.
_RAISED_STYLE = re.compile(r'<style:style style:name="([^"]+)"[^<>]*>\s*<[^<>]*text-position="(?:super|[1-9]\d)')
_SPAN_OF_NUMBER = re.compile(rf'<text:span text:style-name="([^"]+)">{_NUMBER}')
_SPLIT_EXPONENT = re.compile(r"(?<=>)(\^[-+\u2212\u2013\d]{1,9}(?:<[^<>]*>){1,30})\^")
_CONTROLLED_ROW = re.compile(r"<w:sdtContent>\s*<w:t[rc][ >]")
_CONTROL = re.compile(r"<w:(sdtPr|sdtEndPr)>.{0,100000}?</w:\1>|</?w:sdt(Content)?(?: [^<>]*)?>", re.DOTALL)


def spelt_out(content: bytes) -> bytes:
    """The file with that markup as text. One that has none is given back."""
    if content.startswith(b"{\\rtf"):
        return _IN_RTF.sub(_rtf_command, content)
    if not content.startswith(b"PK"):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist() if _PARTS.fullmatch(name)}
        changed = {name: new for name, xml in parts.items() if (new := _rewritten(xml)) != xml}
        if not changed:
            return content
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as rewritten:
            for name in archive.namelist():
                rewritten.writestr(name, changed.get(name) or archive.read(name))
    return copy.getvalue()


def _rtf_command(found: re.Match[bytes]) -> bytes:
    """A tracked deletion is struck out, and a raised number gets its sign."""
    return rb"\strike" if found[1] else found[0] + b"^" * bool(found[2])


def _rewritten(xml: bytes) -> bytes:
    text = xml.decode(errors="surrogateescape")
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text, flags=re.DOTALL)
    if raised := set(_RAISED_STYLE.findall(text)):
        text = _SPAN_OF_NUMBER.sub(lambda span: span[0] + "^" * (span[1] in raised), text)
    text = _SPLIT_EXPONENT.sub(r"\1", text)
    if _CONTROLLED_ROW.search(text):  # A row or a cell inside a content control would be left out.
        text = _CONTROL.sub("", text)
    return text.encode(errors="surrogateescape")
