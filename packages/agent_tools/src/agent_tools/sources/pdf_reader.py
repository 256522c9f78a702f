"""A program that reads a PDF from its input and prints its text. Its argument is the seconds that it may live."""

import signal
import sys

_MAX_CHARS = 20_000_000


def main() -> None:
    if sys.platform != "win32":
        signal.alarm(int(sys.argv[1]))  # In case whoever started it is killed.
    import pypdfium2

    pages: list[str] = []
    size = 0
    try:
        for page in pypdfium2.PdfDocument(sys.stdin.buffer.read()):
            # PDFium writes U+FFFE for a hyphen at the end of a line.
            text = page.get_textpage().get_text_range().replace("\ufffe", "-\n")
            page.close()
            pages.append("\n".join(text.strip().splitlines()))
            size += len(text)
            if size > _MAX_CHARS:
                sys.exit(f"it has more text than the limit, {_MAX_CHARS:,} characters")
    except pypdfium2.PdfiumError as error:
        sys.exit("it needs a password" if "password" in str(error).lower() else "it is damaged, or is not a PDF")
    if not any(pages):
        sys.exit("it has no text. Its pages may be scans, which need OCR")
    shown = "".join(f"[Page {number} of {len(pages)}]\n{text}\n" for number, text in enumerate(pages, 1))
    sys.stdout.buffer.write(shown.encode(errors="replace"))


if __name__ == "__main__":
    main()
