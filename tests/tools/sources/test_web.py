import gzip
import itertools
import socket
import ssl
from ipaddress import ip_address

import pytest
import trustme

from agent_core import ConfigurationError
from agent_tools import web
from agent_tools.sources.web.download import is_public
from tests.support.server import Raw, Server
from tests.tools.sources.documents.support import docx
from tests.tools.sources.support import pdf_of, use

PAGE = """<html><head><title>Tides</title><style>p {}</style></head><body><nav>Menu</nav><form>
<h1>Tides</h1><script>hidden()</script><p>See <a href="../more">more</a>.<img alt="chart" src="data:,AA">
<div class="t">High <div class="t">at <b>noon</b></div></div></form></body></html>"""


class Site(Server):
    """Serves ``pages`` as they are, and notes the host and path of every GET."""

    def __init__(self, **options):
        super().__init__(**options)

        class Handler(self.RequestHandlerClass):
            def do_GET(self):
                self.server.requests.append((self.headers["host"], self.path))
                self._send(self.server.pages.get(self.path, Raw("", 404)))

        self.RequestHandlerClass = Handler

    def serve(self, body, kind="text/html", path="/a/page", status=200, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.pages[path] = Raw(body, status, {"content-type": kind, **headers})
        return self.url + path


@pytest.fixture
def site():
    with Site() as running:
        yield running


@pytest.fixture
def lookups(monkeypatch):
    """Every name leads to loopback. The list holds the names that were looked up."""
    asked, real = [], socket.getaddrinfo

    def resolve(host, *args, **kwargs):
        asked.append(host)
        return real("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return asked


def fetch(url, group=None, **arguments):
    return use(group or web(["127.0.0.1"]), "web_fetch", url=url, **arguments).result


def test_a_page_becomes_markdown(site):
    assert fetch(site.serve(PAGE)) == f"# Tides\n\nSee [more]({site.url}/more).chart\n\nHigh\n\nat **noon**"


@pytest.mark.parametrize(
    ("selector", "start"),
    [(".t", "High\n\nat **noon**"), ("nav, b", "Menu\n\n**noon**"), ("#no", "Nothing on the page"), ("[[", "'[['")],
)
def test_a_selector_picks_each_part_once(site, selector, start):
    text = fetch(site.serve(PAGE), selector=selector)
    assert text.startswith(start) and text.count("noon") <= 1


def test_selected_rows_stay_one_table_and_links_follow_the_base(site):
    url = site.serve('<base href="/b/"><table><tr><th>a<th>b<tr><td>1<td><a href="c">2</a></table>')
    assert fetch(url, selector="tr") == f"| a | b |\n| --- | --- |\n| 1 | [2]({site.url}/b/c) |"


def test_reading_on_gives_the_whole_text_as_it_was_begun(site):
    group, text = web(["127.0.0.1"]), "".join(f"{n} " for n in range(2000))
    first = fetch(url := site.serve(text, "text/plain"), group)
    assert first == f"{text[:5000]}\n[Of {len(text)} characters. Read on with start=5000.]"
    site.serve("changed", "text/plain")
    assert fetch(url, group, start=5000) == text[5000:]
    assert "ends at" in fetch(url, group, start=50_000)
    assert fetch(url, group) == "changed"


@pytest.mark.parametrize("kind", ["application/json", "application/ld+json", "Text/CSV; charset=UTF-8"])
def test_json_and_text_pass_through(site, kind):
    assert fetch(site.serve('\ufeff{"a":  "<b>é</b>"}', kind)) == '{"a":  "<b>é</b>"}'


def test_a_fetch_does_not_trust_whatever_comes_back(site):
    assert "type application/pdf" in fetch(site.serve(b"%PDF", "application/pdf"))
    endless = fetch(site.serve(itertools.repeat("x" * 65536), "text/plain"))
    assert endless.startswith("[Cut: only the first 10,485,760 bytes")
    assert fetch(site.serve("<p>café".encode("latin-1"), "text/html; charset=ISO-8859-1")) == "café"
    assert fetch(site.serve("<meta charset=latin1><p>café".encode("latin-1"))) == "café"
    with Site() as excluded:
        url = site.serve("", status=302, location=excluded.serve("hidden"))
        assert fetch(url, web([f"127.0.0.1:{site.server_port}"])).startswith("Refused")
        assert not excluded.requests
        assert fetch(url) == "hidden"


def test_the_cap_counts_bytes_after_decompression(site):
    url = site.serve(gzip.compress(b"x" * 5_000_000), "text/plain", content_encoding="gzip")
    assert fetch(url, web(["127.0.0.1"], max_bytes=100)) == "[Cut: only the first 100 bytes were read.]\n" + "x" * 100


def test_the_timeout_covers_a_body_that_trickles(site):
    url = site.serve(("x" for _ in iter(lambda: site.closing.wait(0.02), True)), "text/plain")
    assert "timed out after 0.3 s" in fetch(url, web(["127.0.0.1"], timeout=0.3))


def test_failures_are_named(site):
    assert "404 Not Found" in fetch(f"{site.url}/none")
    assert "redirects more than" in fetch(site.serve("", status=307, location="page"))
    assert "binary" in fetch(site.serve(b"a\0b", "text/plain"))
    assert "JavaScript" in fetch(site.serve("<script>draw()</script>"))
    assert "Could not fetch" in fetch(site.serve("not gzip", content_encoding="gzip"))


def test_deep_nesting_is_read_or_refused_but_never_dropped(site):
    assert "deep" in fetch(site.serve("<div>" * 2000 + "deep"))
    assert "5,000 deep" in fetch(site.serve("<div></span>" * 100_000))


def test_only_http_and_https(site, tmp_path):
    (tmp_path / "a").write_text("hidden")
    for url in [(tmp_path / "a").as_uri(), site.url.replace("http", "ftp"), "http://", "words"]:
        assert fetch(url).startswith("Refused")
    assert fetch(site.serve("", status=302, location=(tmp_path / "a").as_uri())).startswith("Refused")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "127.1", "[::ffff:127.0.0.1]"])
def test_loopback_is_refused_however_it_is_written(site, host):
    assert fetch(site.serve("hidden").replace("127.0.0.1", host), web()).startswith("Refused")
    assert not site.requests


def test_a_name_is_judged_by_where_it_leads(site, lookups):
    url = site.serve("hidden").replace("127.0.0.1", "site.test")
    assert fetch(url, web(["other.test"])).startswith("Refused") and not site.requests
    assert fetch(url, web(["127.0.0.0/8"])) == "hidden"


def test_the_checked_address_is_used_and_the_certificate_is_the_names(lookups, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("site.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Site(tls=tls) as site:
        url, group = site.serve("secure"), web(["Site.Test", "other.test"])
        lookups.clear()
        assert fetch(url.replace("127.0.0.1", "site.test"), group) == "secure"
        assert lookups == ["site.test"] and site.requests == [(f"site.test:{site.server_port}", "/a/page")]
        assert "CERTIFICATE_VERIFY_FAILED" in fetch(url.replace("127.0.0.1", "other.test"), group)


def test_which_addresses_count_as_public():
    """Arithmetic only: nothing is connected to."""
    local = "10.0.0.1 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 :: ::1 fe80::1 fd00::1 fec0::1"
    wrapped = "::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1:: ::10.0.0.1"
    assert not [text for text in f"{local} {wrapped}".split() if is_public(ip_address(text))]
    assert all(is_public(ip_address(text)) for text in ["11.0.0.1", "2600::1", "64:ff9b::11.0.0.1"])


@pytest.mark.parametrize("entry", ["", "http://localhost", "*.test", "a:b"])
def test_a_bad_allowed_host_is_refused(entry):
    with pytest.raises(ConfigurationError, match="allow_hosts"):
        web([entry])


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("gb2312", "gbk", "張記"),
        ("ISO-8859-1", "cp1252", "“5 €”"),
        ("us-ascii", "cp1252", "café"),
        ("x-sjis", "cp932", "①髙"),
        ("ks_c_5601-1987", "cp949", "똠"),
        ("tis-620", "cp874", "ไทย…"),
        ("latin1", "utf-8-sig", "café"),
        ("utf-8", "utf-16", "café"),
        ("no-such-label", "utf-8", "café"),
        ("base64", "utf-8", "café"),
    ],
)
def test_charset_labels_mean_what_they_do_in_a_browser(site, label, codec, text):
    assert fetch(site.serve(text.encode(codec), f"text/plain; charset={label}")) == text
    assert fetch(site.serve(f"<p>{text}".encode(codec), f'text/html; charset="{label}"')) == text
    assert fetch(site.serve(f"<meta charset={label}><p>{text}".encode(codec))) == text
    old_style = f"<!-- <meta charset=koi8-r> --><meta http-equiv=Content-Type content='text/html; charset={label}'>"
    assert fetch(site.serve(f"{old_style}<p>{text}".encode(codec))) == text
    feed = f'<?xml version="1.0" encoding="{label}"?><a>{text}</a>'
    assert fetch(site.serve(feed.encode(codec), "application/rss+xml")) == feed


def test_markup_inside_a_script_does_not_count_as_nesting(site):
    cards = r"<div>Card<\/div>" * 6_000
    assert fetch(site.serve(f'<script>const cards = "{cards}";</script><p>News</p>')) == "News"


def test_a_base_that_is_no_address_is_passed_over(site):
    assert fetch(site.serve('<base href="http://[host]/"><a href="next">On</a>')) == f"[On]({site.url}/a/next)"


def refresh(content, body=""):
    return f'<head><META HTTP-EQUIV="Refresh" CONTENT="{content}"></head>{body}'


@pytest.mark.parametrize("content", ["0; url=v2/", "0;URL='v2/'", " 3 , v2/ ", "0.5 url = /a/v2/"])
def test_a_meta_refresh_is_followed(site, content):
    site.serve("<main>The manual.</main>", path="/a/v2/")
    assert fetch(site.serve(refresh(content, "Moved.")), selector="main") == "The manual."


def test_a_meta_refresh_is_not_followed_away_from_content_in_circles_or_past_the_guard(site):
    for content in ["300", "5; url=page#top"]:
        assert fetch(site.serve(refresh(content, "Scores"))) == "Scores"
    for page in [refresh("900; url=out", "Words"), refresh("0; url=out", "Words " * 200)]:
        assert f"go on to {site.url}/a/out]\nWords" in fetch(site.serve(page))
    site.serve(refresh("0; url=page"), path="/a/other")
    assert "redirects more than" in fetch(site.serve(refresh("0; url=other")))
    with Site() as excluded:
        url = site.serve(refresh(f"0; url={excluded.serve('hidden')}"))
        assert fetch(url, web([f"127.0.0.1:{site.server_port}"])).startswith("Refused") and not excluded.requests


def test_a_refresh_header_is_followed_and_a_refresh_into_an_app_is_not(site):
    site.serve("The manual.", path="/manual")
    assert fetch(site.serve("Moved.", refresh="0; url=/manual")) == "The manual."
    assert fetch(site.serve(refresh("0; url=notes://open", "Open the app"))).endswith("notes://open]\nOpen the app")


def test_a_document_is_read(site):
    assert fetch(site.serve(docx("Tides"), "application/msword")) == "Tides\n"


def test_a_pdf_is_read_even_if_it_is_served_as_bytes(site):
    patient = web(["127.0.0.1"], timeout=60)
    for kind in ["application/pdf", "application/octet-stream", "application/force-download"]:
        assert fetch(site.serve(pdf_of("Tides"), kind), patient) == "[Page 1 of 1]\nTides\n"
    assert "larger than the limit" in fetch(site.url + "/a/page", web(["127.0.0.1"], max_bytes=100))
    assert "cannot be shown" in fetch(site.serve(itertools.repeat("\1" * 999), "application/octet-stream"))


CODE = "if late:\n    wait()  # a while\nsail()"


def test_code_keeps_its_lines(site):
    url = site.serve(f"<table><tr><th>Lines<th>Code<tr><td><pre>1\n2\n3</pre><td id=c><pre><code>{CODE}</code></table>")
    assert fetch(url).endswith("| `1⏎2⏎3` | `if late:⏎    wait()  # a while⏎sail()` |")
    assert fetch(url, selector="#c") == fetch(url, selector="code") == f"```\n{CODE}\n```"


def test_gzip_is_read_to_its_end_or_said_to_be_cut(site):
    first, second = gzip.compress(b"High "), gzip.compress(b"water" * 100_000)
    assert "Of 500005 char" in fetch(site.serve(first + second + b"\0", "text/plain", content_encoding="gzip"))
    assert fetch(site.serve(first + second[:12], "text/plain", content_encoding="gzip")).startswith("[Cut: ")


def test_text_with_no_type_of_its_own_is_read(site):
    assert fetch(site.serve("# Tides", "application/octet-stream")) == "# Tides"
    assert "cannot be shown" in fetch(site.serve(b"\x7fELF\x02\x01", "application/octet-stream"))
