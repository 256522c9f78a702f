"""Turns what a server says went wrong into a ``ProviderError``.

Servers put errors in many places, also inside a 200. Each is read into one form: the server's own words, whether
another attempt can help, and how long to wait. An overflow of the context has its own class.
"""

from __future__ import annotations

import difflib
import re
import string
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._internal.jsonio import JSONObject, json_text, parse_json
from ..errors import ContextOverflowError, ProviderError
from .protocol import Provider

_MAX_MESSAGE = 2000
_SHOWN_MODELS = 30
_TOKEN_CHARACTERS = string.ascii_letters + string.digits + "+/=._~-"
_SPENT = (
    r"insufficient_(quota|balance)|billing_(hard_limit_reached|error|not_active)|(spend|usage)_limit_(reached|exceeded)"
    r"|credit_balance_exhausted|exceeded_current_quota|budget_exceeded|ServiceQuotaExceeded|'quotaId': '\w*PerDay"
)
_NO_CREDIT = (
    r"insufficient (balance|credit|funds)|out of credit|credit balance|too many tokens per day|free-models-per-day"
    r"|reached your specified (\w+ )?API usage limits"
)
_UNKNOWN_MODEL = (
    r"model_(not_found|decommissioned)|invalid.model|unknown model|not a valid model|DeploymentNotFound|^model: "
    r"|model identifier is invalid"
    r"|\bmodels?\b\W*(\S+ ){0,3}(does not exist|not exist|(is |was )?not found"
    r"|is (invalid|no longer (available|supported))|(has been|is|was) (retired|decommissioned|deprecated|removed))"
)
# Where servers put an error in a reply whose status is 200, and where they put its words.
ERROR_KEYS = frozenset(("error", "errors", "base_resp", "detail", "msg", "error_msg", "message"))
_MESSAGE_KEYS = ("message", "detail", "status_msg", "msg", "error_msg", "error_message")
_REPLY_KEYS = frozenset(("choices", "content", "output", "candidates", "type"))
# Inside a 200 stream there is no status, so the code has to say that trying again is pointless.
_PERMANENT = r"invalid|authentication|permission|not_found|too_large|policy|filter|image|residency"
_OVERFLOW = (
    r"(?s)^(?=.*(exceed|maximum|too |than|over|full|fit|beyond|limit|only|\d{4}))"
    r".*context[_ ](length|window|size|limit)|prompt is too long|input is too long|request_too_large"
    r"|exceeds the maximum number of tokens|maximum prompt length|reduce the length|too large for model"
    r"|longer than the maximum model length|(prompt|input|request|messages?) (is |are |was )?too (long|large)"
    r"|maximum input length|too (many|much) (\w+ ){0,2}(tokens|images|media)\b|current length is \d+ while limit"
    r"|(prompt|input) exceeds max\w* length|max_tokens must be at least 1, got -"
    r"|`inputs` tokens \+|range of input length|exceed\w* (the )?model token limit"
    r"|(content|text|input|output|instructions|url|data)\W+string too long"
    # Any other sentence that sets the tokens that were sent against a limit.
    r"|\b(tokens in (the )?(request|prompt|input)|(prompt|input|total)[ _](message )?(tokens?|length))\b.{0,60}"
    r"(exceed|more than|greater than|longer than|larger than|above the|over the)"
)
# Groq goes on to mention the window, though only the setting is at fault.
_ONLY_MAX_TOKENS = r"^\W*max_\w*tokens\W+(must be(?! at least 1, got -)|(is )?too large for)"
NOT_ITS_WORDS = r"(?s)https?://[^\s'\"`]+|\braw='.*', err="
"""What a server's error holds that says nothing: a link, and Ollama's copy of a reply that it could not parse."""
# A rate limit's advice may read like an overflow. This one is: the request alone is more than a minute's tokens.
_OVERFLOW_OF_RATE = r"request (is )?too large"
# A number is a size only where it is called one. An error's code, a port and "5000 in the messages" are not.
_SIZE = (
    r"(?i)(?P<named>(?:\b(?:tokens?|length|window|size|count|limit|maximum|allowed|requested|given|large|takes|n_\w+)"
    r"(?: is| of)?(?: only)?|[<>]=?|\+)[\s:=(]*)?(?<![\w.,-])(?P<number>\d{1,3}(?:,\d{3})+|\d{4,8})(?![\w-])"
    r"(?! in the)(?(named)|(?= (?:(?:input |output )?tokens|maximum|sent|[+>])))"
)


def stated_sizes(error: ContextOverflowError) -> tuple[int, int] | None:
    """The limit and the size that was sent, in tokens. Most providers name both."""
    sizes = sorted({int(found["number"].replace(",", "")) for found in re.finditer(_SIZE, str(error))})
    return (sizes[-2], sizes[-1]) if len(sizes) > 1 else None


def _says(pattern: str, *texts: str) -> bool:
    """The patterns are compiled here and not on import, since most programs never meet an error."""
    return any(re.search(pattern, text, re.IGNORECASE) for text in texts)


def from_response(status: int, headers: Mapping[str, str], text: str) -> ProviderError:
    if 300 <= status < 400:
        return ProviderError("the server redirects, which is not followed. Use its final address", status=status)
    try:
        body = parse_json(text)
    except ValueError:
        body = {"message": text.strip() or "(no message)"}
    error = from_body(body, status)
    error.retry_after = _retry_after(headers) or error.retry_after
    if headers.get("x-should-retry") in ("true", "false") and not _says(_SPENT, str(body)):
        error.retryable = headers["x-should-retry"] == "true"
    return error


def error_within(body: JSONObject) -> ProviderError | None:
    """The error that a successful response's body, or one event of its stream, holds in place of a reply."""
    if body.get("type") == "error":
        return from_body(body)
    if ERROR_KEYS.isdisjoint(body):
        return None
    if body.get("error"):
        return from_body(body)
    if isinstance(status := body.get("base_resp"), dict) and status.get("status_code"):
        return from_body(status)
    has_words = body.get("errors") or any(isinstance(body.get(key), str) for key in _MESSAGE_KEYS)
    has_reply = any(body.get(key) for key in _REPLY_KEYS) or body.get("usage")
    if has_words and not has_reply:
        return from_body(body.get("errors") or body)
    return None


def from_body(body: Any, status: int = 200) -> ProviderError:
    """An error body, or an error event inside a stream."""
    detail = _detail(body)
    message = next((detail[key] for key in _MESSAGE_KEYS if detail.get(key)), None) or json_text(detail)
    if isinstance(metadata := detail.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's real cause.
        message = f"{message}: {metadata['raw']}"
    message = str(message)
    if len(message) > _MAX_MESSAGE:  # The cut may fall inside a long token, whose start could then not be hidden.
        message = message[:_MAX_MESSAGE].rstrip(_TOKEN_CHARACTERS) + "[cut]"
    codes = [detail.get(key) for key in ("code", "status", "type", "status_code")]
    names = [code for code in codes if isinstance(code, str)]
    meant = status if status != 200 else next((c for c in codes if isinstance(c, int) and 400 <= c < 600), None)
    if meant is None:
        retryable = not _says(_PERMANENT, *names)
    else:
        retryable = meant in (408, 409, 429) or (meant >= 500 and meant != 501)
    said = f"{names} {re.sub(NOT_ITS_WORDS, '', message)}"
    overflow = meant == 413 or _says(_OVERFLOW_OF_RATE if meant == 429 else _OVERFLOW, said)
    overflow = overflow and not _says(_ONLY_MAX_TOKENS, message)
    spent = _says(_SPENT, str(detail)) or _says(_NO_CREDIT, message)
    unknown_model = meant in (400, 404, 410, 422) and _says(_UNKNOWN_MODEL, message, *names)
    error = (ContextOverflowError if overflow else ProviderError)(
        message,
        status=status,
        code=names[0] if names else None,
        retryable=retryable and not overflow and not spent,
        retry_after=_google_delay(detail),
    )
    error._body = body
    error.param = "model" if unknown_model else str(detail.get("param") or "") or None
    error.partial_text = str(detail.get("failed_generation") or "")  # Groq's copy of a reply that it rejected.
    return error


def _detail(body: Any) -> JSONObject:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        inner = body.get("error")
        if isinstance(inner, dict) and inner:
            return inner
        if inner and isinstance(inner, str):
            words = body.get("message")
            return body | {"message": f"{inner}: {words}" if isinstance(words, str) else inner}
        if inner and isinstance(inner, list):
            return _detail(inner)
        return body
    return {"message": body}


def failed_ending(reason: str, words: str = "") -> ProviderError:
    """For a reply that the server itself gave up on. Another attempt often works."""
    return ProviderError(f"the reply ended with {reason}. {words}".strip(), status=200, retryable=True)


def cut_short() -> ProviderError:
    return ProviderError("the reply ended before it was complete", status=200, code="incomplete", retryable=True)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None


def _google_delay(detail: dict[str, Any]) -> float | None:
    found = re.search(r"'retryDelay': '(\d+(\.\d+)?)s'", str(detail.get("details")))
    return float(found[1]) if found else None


async def add_offered_models(error: ProviderError, provider: Provider) -> None:
    """Whatever the error's words, a model that its own server does not list is the likely cause."""
    said = str(error).removeprefix(f"{provider.name}:{provider.model}")
    names_model = provider.model in said or "model id" in said.lower()
    suspect = error.param == "model" or error.status in (404, 410) or (error.status == 400 and names_model)
    if not suspect:
        return
    offered = await provider.list_models()
    if error.param != "model" and any(name.startswith(provider.model) for name in offered):
        return
    others = [name for name in offered if name != provider.model]
    if others:
        nearest = difflib.get_close_matches(provider.model, others, _SHOWN_MODELS, 0)
        more = f", and {len(others) - _SHOWN_MODELS} more" if len(others) > _SHOWN_MODELS else ""
        error.args = (f"{str(error).rstrip('.')}. The models on offer are: {', '.join(nearest)}{more}.",)
