"""Which files and environment variables hold secrets, so that a model is not sent them unasked.

These are lists of well-known names and formats. They stop accidents, and cannot find a password in an ordinary file.
Telling whether a file is secret never opens a pipe, a device or a store's database.
"""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_core.extend.plumbing import ENDPOINTS

from .protection import open_exactly
from .store_files import is_store_file

HIDDEN = "[hidden]"

HEAD_BYTES = 2**13
"""How much of an ordinary file is looked at for a private key."""

KEY_MARKERS = ("PRIVATE KEY", "PuTTY-User-Key-File", "AGE-SECRET-KEY")
"""Every file with a private key holds one of these."""


def _any_of(globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs.split())))


_NAMES = _any_of("""
    .env .env[._-]* *.env .envrc .flaskenv .dev.vars
    id_rsa* id_dsa* id_ecdsa* id_ed25519* ssh_host_*_key *.pem *.key *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.kdbx
    .netrc _netrc .npmrc .pypirc .pgpass pgpass.conf .my.cnf .git-credentials .htpasswd .vault-token .s3cfg .boto
    .dockercfg kubeconfig *.kubeconfig *.tfstate *.tfvars *.tfvars.json credentials.tfrc.json
    credentials .credentials *credentials.json credentials.toml credentials.yml credentials.yaml credentials.ini
    credentials.csv .secrets secrets.json secrets.toml .secrets.toml secrets.yml secrets.yaml
    client_secret*.json service[-_]account*.json serviceaccount*.json token.json
    .mcp.json claude_desktop_config.json
""")
_PATHS = re.compile(
    r"/(\.ssh/|\.gnupg/|\.aws/\w+/cache/|\.azure/.*token|gcloud/\w+\.db$|\.kube/config$|\.docker/config\.json$|"
    r"gh/hosts\.yml$|\.codex/auth\.json$|huggingface/(token|stored_tokens)$|oauth/oauth\.sqlite3)"
)
_PUBLIC = _any_of("""
    *.pub known_hosts* *[._-]example *[._-]sample *[._-]template *.dist *.tpl *.tmpl *.example.* *.sample.*
    example.env sample.env template.env
""")
_BACKUP_ENDING = re.compile(r"(~|\.(bak|backup|old|orig|save))$")
_PRIVATE_KEY = re.compile(
    rb'-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----[\r\n]|"private_key"\s*:\s*"-----BEGIN|'
    rb"^PuTTY-User-Key-File-\d|^AGE-SECRET-KEY-1",
    re.MULTILINE,
)
_PUBLIC_BLOCK = re.compile(rb"-----BEGIN [A-Z0-9 ]*(CERTIFICATE|PUBLIC KEY)")
_MAX_PEM_BYTES = 2**20

_VARIABLE = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|WEBHOOK|CONN(ECTION)?_?STR|^(BW|OP)_SESSION|^SSHPASS$|_PWD$|"
    r"(TOKEN|(API|ACCESS|PRIVATE)KEY)(?![A-Z])|"
    r"(?<![A-Z])(KEYS?|PASS|PW|PAT|AUTH|AUTHORIZATION|BEARER|JWT|CREDS|DSN|COOKIES?|SALT|HEADERS)(?![A-Z])"
)
_HARMLESS_VARIABLE = re.compile(r"SSH_AUTH_SOCK|GIT_CONFIG_KEY_\d+")
# In ssh://git@host the name is no secret, but before the @ of any other address it is often a token.
_LOGIN = r"://[^\s/@:]*:[^\s@]*@|(?<!ssh)://[^\s/@]+@"
_VALUE = re.compile(
    rf"{_LOGIN}|^\w+:[^\s/@]+@|PRIVATE KEY-----|(?i:(password|secret|token|key|\bpwd|\bsig)=[^\s;&]|\bbearer \S)|"
    r"^(sk-|[sr]k_live_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|hf_|AKIA|AIza)[\w-]{16,}$"
)


def has_secret_name(path: str) -> bool:
    """By the path alone, in any letter case."""
    path = _BACKUP_ENDING.sub("", path.replace(os.sep, "/").lower())
    name = path.rpartition("/")[2]
    return bool(_NAMES.match(name) or _PATHS.search(path)) and not _PUBLIC.match(name)


def holds_private_key(head: bytes) -> bool:
    head = head.replace(b"\0", b"")  # As UTF-16 has them.
    # The markers first, because the expression is slow.
    return any(marker.encode() in head for marker in KEY_MARKERS) and bool(_PRIVATE_KEY.search(head))


class SecretFiles:
    """The secret files of one folder, as it is just now."""

    def __init__(self, root: Path) -> None:
        # Where .env is a link, or has a second name, the same content lies under an ordinary name too.
        self._aliased: set[tuple[int, int]] = set()
        with suppress(OSError), os.scandir(root) as entries:
            for entry in entries:
                with suppress(OSError):
                    if has_secret_name(entry.path) and entry.is_file() and not _is_public_pem(entry.path):
                        status = os.stat(entry)
                        if entry.is_symlink() or status.st_nlink > 1:
                            self._aliased.add((status.st_dev, status.st_ino))

    def __contains__(self, path: str | Path) -> bool:
        """By its name, the name that a link leads to, or its content. One that does not exist yet counts by name."""
        try:
            real = os.path.realpath(path)
            if self.by_name(os.path.abspath(path)) or self.by_name(real):
                return not os.path.isdir(real)
        except ValueError:  # No file has such a name.
            return False
        head = head_of(real, HEAD_BYTES)
        if real.endswith(f".git{os.sep}config"):
            return bool(re.search(f"{_LOGIN}|(?i:authorization:)", head.decode(errors="replace")))
        return holds_private_key(head)

    def by_name(self, path: str) -> bool:
        """The quick part of the check, for the many files of a search."""
        if has_secret_name(path):
            return not _is_public_pem(path)
        if self._aliased:
            with suppress(OSError):
                status = os.stat(path)
                return (status.st_dev, status.st_ino) in self._aliased
        return False


def _is_public_pem(path: str) -> bool:
    """Certificates have the same endings as private keys."""
    if not path.lower().endswith((".pem", ".key")):
        return False
    content = head_of(path, _MAX_PEM_BYTES)
    return len(content) < _MAX_PEM_BYTES and b"PRIVATE KEY" not in content and bool(_PUBLIC_BLOCK.search(content))


def head_of(path: str | Path, size: int) -> bytes:
    """A file's first bytes. They are empty if it cannot be read, or is a pipe, a device or a store's."""
    if os.path.isfile(path) and not is_store_file(path):
        with suppress(OSError), open(os.path.realpath(path), "rb", opener=open_exactly) as stream:
            return stream.read(size)
    return b""


def is_secret_value(value: str) -> bool:
    """Whether a text is an address with a login, or has the form of a key."""
    return bool(_VALUE.search(value))


def hidden_in(data: Any, hide: Callable[[str], str]) -> Any:
    """JSON data of the same shape, with ``hide`` applied to each text, and to a number that is a secret whole."""
    if isinstance(data, dict):
        return {hide(key): hidden_in(value, hide) for key, value in data.items()}
    if isinstance(data, list):
        return [hidden_in(item, hide) for item in data]
    if type(data) is int and hide(str(data)) == HIDDEN:
        return HIDDEN
    return hide(data) if isinstance(data, str) else data


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    keys = {name for endpoint in ENDPOINTS.values() for name in endpoint.key_variables}
    left_out = {
        name
        for name, value in environment.items()
        if name in keys
        or is_secret_value(value)
        or (_VARIABLE.search(name.upper()) and not _HARMLESS_VARIABLE.fullmatch(name))
    }
    if any(name.startswith("GIT_CONFIG_") for name in left_out):  # git refuses to start if one of the count is missing.
        left_out.add("GIT_CONFIG_COUNT")
    return {name: value for name, value in environment.items() if name not in left_out}
