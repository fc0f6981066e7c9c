"""Who may use the server: those with its key, or without one, this machine's own programs."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from .protocol import ApiError


def require_key(headers: Headers, api_key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), api_key.encode()):
        raise ApiError(401, "Send this server's API key, as `Authorization: Bearer KEY`.", "invalid_api_key")


def require_local(headers: Headers, own_name: str) -> None:
    """Any web page can reach localhost through its visitor's browser, but these two headers give it away.

    Starlette's `TrustedHostMiddleware` reads no Origin, and does not answer with the error object.
    """
    for header, prefix in (("Host", "//"), ("Origin", "")):
        if header in headers and not _is_local(prefix + headers[header], own_name):
            raise ApiError(
                403,
                f"This server has no API key, so it answers only to localhost, and the request's {header} is "
                f"{headers[header]!r:.80}. To use it through a proxy or a page, start it with --api-key.",
                "forbidden",
            )


def _is_local(url: str, own_name: str) -> bool:
    try:
        name = urlsplit(url).hostname or ""
        if name in ("localhost", own_name.lower()):
            return True
        address = ipaddress.ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified
