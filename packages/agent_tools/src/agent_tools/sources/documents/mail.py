"""A mail's text and attachments, from MIME or from Outlook's .msg."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .decoding import decode_labelled
from .formats import from_html

_STUB = re.compile(r"(?is)\s*|(?=.*(html|browser)).{0,200}")


def from_mime(content: bytes) -> tuple[str, list[tuple[str, bytes]]]:
    """Its text, and the names and contents of its attachments."""
    from email import message_from_bytes, policy

    message = message_from_bytes(content, policy=policy.default)
    bodies, attached = list(_bodies(message)), []
    pending: list[Any] = [message]
    for part in pending:
        if part.get_content_maintype() == "multipart":
            pending += part.iter_parts()
        elif part.get_content_type() == "message/rfc822":
            attached.append((part.get_filename("message.eml"), part.get_content().as_bytes()))
        elif (part.get_filename() or part.get_content_type() == "text/calendar") and part not in bodies:
            attached.append((part.get_filename("invitation.ics"), _attached(part)))
    return _letter(message, "\n".join(map(_body_text, bodies))), attached


def _attached(part: Any) -> bytes:
    """A text's declared charset is often a program's default, so it counts only where it could be a legacy one's."""
    content: bytes = part.get_payload(decode=True) or b""
    charset = part.get_content_charset("us-ascii")
    is_legacy = content.decode(errors="replace").encode() != content and b"\0" not in content
    if part.get_content_maintype() == "text" and is_legacy and not content.startswith(b"%PDF"):
        with suppress(LookupError):
            if codecs.lookup(charset).name not in ("ascii", "iso8859-1", "utf-8"):
                return decode_labelled(content, charset).encode()
    return content


def _body_text(body: Any) -> str:
    text = decode_labelled(body.get_payload(decode=True), body.get_content_charset())
    return from_html(text) if body.get_content_subtype() == "html" else text


def _bodies(part: Any) -> Iterator[Any]:
    """Some programs put an attachment where the writer did, and go on with the text in another part."""
    if part.get_content_type() == "multipart/mixed":
        for inner in part.iter_parts():
            if not inner.get_filename():
                yield from _bodies(inner)
    elif (body := part.get_body(("plain", "html"))) is not None:
        # A plain part may only say to look at the other one.
        html = part.get_body(("html",))
        yield html if html is not None and _STUB.fullmatch(_body_text(body)) else body


def from_outlook(content: bytes) -> tuple[str, list[tuple[str, bytes]]]:
    """The same for a .msg file. The library gives no data for a message or an object that Outlook has embedded."""
    from aspose.email_foss import cfb, msg

    message = msg.MapiMessage.from_msg_document(msg.MsgDocument.from_reader(msg.MsgReader(cfb.CFBReader(content))))
    unread = b"Not read: it is embedded in Outlook's own format, or only linked. Save it as a file of its own."
    attached = [(each.filename or "with no name", each.data or unread) for each in message.attachments]
    text = message.body or from_html(message.body_html or "") or "[It has no text, or only RTF, which is not read.]"
    return _letter(message.to_email_message(), text), attached


def _letter(headers: Any, text: str) -> str:
    lines = [f"{name}: {headers[name]}" for name in ("From", "To", "Cc", "Date", "Subject") if headers[name]]
    return "\n".join([*lines, "", *text.splitlines()]).encode(errors="replace").decode()
