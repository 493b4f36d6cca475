"""Reading from a server that the user named. Nothing else is contacted, and no secret is shown."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote, urlencode, urlsplit

import msgspec

from cloudrudder.documents import read_bytes
from cloudrudder.errors import InputError
from cloudrudder.text import as_text, from_utf8

if TYPE_CHECKING:
    import urllib3

T = TypeVar("T")
Fields = Mapping[str, str | int | float | Sequence[str]]

CONNECTIONS = 4
_RETRIES, _BACKOFF, _LONGEST_PAUSE = 3, 0.5, 30
_WORTH_RETRYING = (429, 500, 502, 503, 504)
_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 130
"""Prometheus gives a query two minutes."""
_LONGEST_QUOTE = 300
_HEADER = re.compile(r"([\w-]+):[ \t]*([ -~]+)", re.ASCII)
_ADDRESS = re.compile(r"\w+://.*|[^/\\]+:\d+(/.*)?")


def is_url(source: str | os.PathLike[str]) -> bool:
    if not isinstance(source, str) or not _ADDRESS.fullmatch(source):
        return False
    return not os.path.exists(source)  # noqa: PTH110 (`Path` raises for a long name)


class ServerError(InputError):
    """`status` is HTTP's, or 0 if the reply was of no use for another reason.

    `said` is the body of a refusal. It may repeat a secret, so show it only by `Server.quoted`.
    """

    def __init__(self, message: str, status: int = 0, said: str = "") -> None:
        super().__init__(message)
        self.status, self.said = status, said

    def says(self, *phrases: str) -> bool:
        return any(phrase in self.said.lower() for phrase in phrases)


class Server:
    """Its credentials are in the environment, under its product's name."""

    def __init__(self, product: str, url: str, place: str) -> None:
        self._product, self._variable = product, f"CLOUDRUDDER_{product.upper()}"
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        # The text is not repeated, since it may hold a password.
        if not is_usable or re.search(r"[^!-~]", url):
            raise InputError(
                f"{place}: this is no address. Write it like http://{product.lower()}:80."
            )
        if parts.query or parts.fragment or "@" in parts.path:
            raise InputError(
                f"{place}: give the address of {product} alone, without anything after ? or #. A "
                f"token belongs in {self._variable}_TOKEN."
            )
        login, _, host = parts.netloc.rpartition("@")
        self._login, self._prefix = unquote(login), parts.path.rstrip("/")
        self._secrets = set(self._login.split(":", 1))
        self.url = f"{parts.scheme}://{host}{self._prefix}"
        self.name = f"{product} at {self.url}"

    @cached_property
    def _pool(self) -> "urllib3.HTTPConnectionPool":
        """Such a pool refuses a redirect to any other host, port or scheme."""
        import urllib3

        retries = urllib3.Retry(
            _RETRIES,
            other=0,
            status_forcelist=_WORTH_RETRYING,
            backoff_factor=_BACKOFF,
            retry_after_max=_LONGEST_PAUSE,
            raise_on_status=False,
            raise_on_redirect=False,
        )
        timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=_ANSWER_SECONDS)
        return urllib3.connection_from_url(
            self.url, retries=retries, timeout=timeout, maxsize=CONNECTIONS
        )

    def get(self, path: str, fields: Fields | None = None) -> bytes:
        """The body of a reply with status 200."""
        from urllib3 import exceptions

        query, headers = urlencode(fields or {}, doseq=True, errors="replace"), self._headers()
        try:
            reply = self._pool.request("GET", f"{self._prefix}{path}?{query}", headers=headers)
        except exceptions.HostChangedError as error:
            other = urlsplit(str(error.url))
            where = self._masked(f"{other.scheme}://{other.netloc.rpartition('@')[2]}")
            raise self.failure(
                f"it redirects to {where}, where cloudrudder does not follow. If that is the "
                f"server, give its address. If it is a login page, set {self._variable}_TOKEN."
            ) from None
        except exceptions.HTTPError as error:
            raise self.failure(_why_unanswered(error)) from None
        if reply.status != 200:
            said = from_utf8(reply.data).strip()
            why = self._why_refused(reply.status, said)
            raise ServerError(f"{self.name}: {why}", reply.status, said)
        return reply.data

    def get_json(self, path: str, fields: Fields | None, kind: type[T]) -> T:
        return self.decoded(self.get(path, fields), kind)

    def decoded(self, body: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=kind, strict=False)
        except (msgspec.DecodeError, UnicodeError):
            raise self.unexpected(body) from None

    def unexpected(self, body: bytes) -> ServerError:
        found = {b"": "is empty", b"<": "is a web page"}.get(
            body.lstrip()[:1], f"is cut off, or is not the JSON of {self._product}'s API"
        )
        return self.failure(
            f"its reply {found}. Check the address and its path. Behind a login page, set "
            f"{self._variable}_TOKEN."
        )

    def failure(self, text: str) -> ServerError:
        return ServerError(f"{self.name}: {text}")

    def _masked(self, text: str) -> str:
        """JSON and URLs escape a token's signs, so its long parts are looked for as well."""
        words = {word for secret in self._secrets.copy() for word in secret.split()}
        words |= {part for word in words for part in re.findall(r"[A-Za-z0-9]{5,}", word)}
        for word in sorted(words, key=len, reverse=True):
            text = text.replace(word, "***")
        return text

    def quoted(self, text: str) -> str:
        """What the server said. It may repeat what it was sent."""
        text = " ".join(self._masked(text).split())
        return f'"{text[:_LONGEST_QUOTE]}..."' if len(text) > _LONGEST_QUOTE else f'"{text}"'

    def _why_refused(self, status: int, text: str) -> str:
        variable = self._variable
        if status in (401, 403):
            sent = "refuses the credentials" if self._credentials() else "wants credentials"
            return (
                f"it {sent} (HTTP {status}). Put a token in {variable}_TOKEN, or lines such as "
                f"`X-Scope-OrgID: NAME` in {variable}_HEADERS. With _FILE added, either names a "
                "file."
            )
        said = f", {self.quoted(text)}" if text and not text.startswith("<") else ""
        if status in _WORTH_RETRYING:
            return f"it answered HTTP {status} {1 + _RETRIES} times{said}. Try again later."
        return f"it answered HTTP {status}{said}. Check the address and its path."

    def _headers(self) -> dict[str, str]:
        credentials = self._credentials()
        self._secrets.update(credentials.values())
        return {"Accept": "application/json", "Accept-Encoding": "gzip"} | credentials

    def _credentials(self) -> dict[str, str]:
        """They are read for each request, since Kubernetes renews a token's file."""
        import urllib3

        lines = [(line, "_HEADERS") for line in self._setting("_HEADERS").splitlines()]
        if token := self._setting("_TOKEN"):
            lines.append((f"Authorization: Bearer {token.removeprefix('Bearer ')}", "_TOKEN"))
        headers = {}
        if self._login:
            basic = urllib3.make_headers(basic_auth=self._login, basic_auth_encoding="utf-8")
            headers["Authorization"] = basic["authorization"]
        for line, suffix in lines:
            if match := _HEADER.fullmatch(line.strip()):
                headers[match[1].title()] = match[2]
            elif line.strip():
                wanted = "one line" if suffix == "_TOKEN" else "a line `Name: value` for each"
                raise InputError(f"{self._variable}{suffix}: give {wanted}, in ASCII.")
        return headers

    def _setting(self, suffix: str) -> str:
        if file := os.environ.get(f"{self._variable}{suffix}_FILE"):
            try:
                text = as_text(read_bytes(file)).strip()
            except InputError:  # its message would show a token that was given here by mistake
                raise InputError(
                    f"{self._variable}{suffix}_FILE: cannot read the file that it names. Check the "
                    "path."
                ) from None
            if not text and suffix == "_TOKEN":
                raise InputError(
                    f"{self._variable}_TOKEN_FILE: the file that it names is empty. Write the "
                    "token into it."
                )
            return text
        return os.environ.get(self._variable + suffix, "").strip()


def _why_unanswered(error: Exception) -> str:
    from urllib3 import exceptions

    match getattr(error, "reason", error):
        case exceptions.SSLError() as cause:
            detail = getattr(cause.args[0], "verify_message", "") or "it may not speak TLS"
            return (
                f"no trusted connection could be made ({detail}). For a private authority, name "
                "its certificate in SSL_CERT_FILE."
            )
        case exceptions.NameResolutionError():
            return "no such host is known. Check the address."
        case exceptions.ConnectTimeoutError():
            return "it cannot be reached. Check the address, and that the server is running."
        case exceptions.ReadTimeoutError():
            return f"it gave no answer in {_ANSWER_SECONDS} s. Try again later."
        case _:
            return "its reply broke off, or is not valid HTTP. Check the address, and try again."
