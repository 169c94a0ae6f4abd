"""The fsspec clients of gs:// and s3://, and what differs between the two."""

from __future__ import annotations

import errno
import importlib
import os
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from shardmill.errors import ConfigError

Result = TypeVar("Result")
Info = dict[str, Any]

TIMEOUT = "SHARDMILL_BUCKET_TIMEOUT"
_DEFAULT_SECONDS = 180
_CONNECTIONS = 64


@dataclass(frozen=True)
class Provider:
    """How to reach one kind of bucket."""

    module: str
    name: str
    extra: str
    options: dict[str, Any]
    sign_in: str
    stamps: Callable[[Info], list[str]]
    """What tells an object's content from any other that it has had, the most lasting first."""
    only_if: Callable[[Info | None], dict[str, Any]]
    """Arguments that make an upload fail unless the object is still this one, or still absent."""
    unpacks: bool = False
    """Whether its client decompresses an object that is stored with `Content-Encoding: gzip`."""


def _gcs_stamps(info: Info) -> list[str]:
    """Gives the checksums and the generation. Under a customer's own key, a listing has only the generation."""
    checksums = f"{info.get('crc32c', '')} {info.get('md5Hash', '')}".strip()
    return [stamp for stamp in (checksums, str(info.get("generation"))) if stamp]


PROVIDERS = {
    "gs": Provider(
        "gcsfs.core",  # Not the package's default class, which adds an experimental gRPC client.
        "GCSFileSystem",
        "gcs",
        {},
        "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS",
        _gcs_stamps,
        lambda info: {"if_generation_match": int(info["generation"]) if info else 0},
        unpacks=True,
    ),
    "s3": Provider(
        "s3fs",
        "S3FileSystem",
        "s3",
        {"max_concurrency": 1},
        "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for a public bucket FSSPEC_S3_ANON=true",
        lambda info: [str(info["ETag"]).strip('"')],
        lambda info: {"IfMatch": info["ETag"]} if info else {"IfNoneMatch": "*"},
    ),
}

_clients: dict[tuple[str, bool, int], Any] = {}
"""The client of each provider in each process. A fork has its parent's sockets but not its event loop."""
_locks: dict[int, threading.Lock] = {}


def provider_of(url: str) -> Provider:
    scheme = url.partition("://")[0]
    if scheme not in PROVIDERS:
        raise ConfigError(f"{url!r} is a URL, and only gs:// and s3:// are supported.")
    return PROVIDERS[scheme]


def client_for(url: str, *, as_stored: bool = False) -> Any:
    """Gives this process's client. One that is `as_stored` decompresses nothing, and is only for downloads."""
    provider = provider_of(url)
    needs_raw_session = as_stored and provider.unpacks
    key = provider.extra, needs_raw_session, os.getpid()
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if key not in _clients:
            try:
                make = getattr(importlib.import_module(provider.module), provider.name)
            except ImportError as error:
                raise ConfigError(
                    f"{url} needs the `{provider.extra}` extra ({error}).\n"
                    f"Install it with `pip install '.[{provider.extra}]'` in Shardmill's folder."
                ) from None
            client = make(skip_instance_cache=True, use_listings_cache=False, **provider.options)
            if provider.extra == "s3":  # With botocore's 10, the lanes of a shuffle would wait for one another.
                client.config_kwargs = {"max_pool_connections": _CONNECTIONS, **client.config_kwargs}
            if needs_raw_session:  # It still sends `Accept-Encoding: gzip`, without which the store would decompress.
                client.session_kwargs = {**client.session_kwargs, "auto_decompress": False}
            _clients[key] = client
        return _clients[key]


def _status(error: BaseException) -> int | None:
    """Finds the HTTP status behind an error, wherever its library keeps it."""
    response = getattr(error.__cause__, "response", None)
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
    code = getattr(error, "code", None)
    return status or (code if isinstance(code, int) else None)


def lasting_error(error: Exception, url: str) -> OSError | None:
    """Translates an error that a retry would not cure into an OSError. Returns None for one that may pass."""
    status, name, text = _status(error), type(error).__name__, " ".join(str(error).split())[:300]
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
    if FileExistsError in (type(error), type(error.__cause__)) or status in (409, 412):
        return FileExistsError(errno.EEXIST, "it was changed by someone else", url)
    if (
        status in (401, 403)
        or text.startswith("Forbidden")
        or any(part in name for part in ("Credential", "Token", "Refresh", "Profile"))
    ):
        return PermissionError(errno.EACCES, f"access was refused ({text}).\n{provider_of(url).sign_in}", url)
    if (
        isinstance(error, ValueError | TypeError)
        or "Validation" in name
        or (status and status < 500 and status not in (408, 429))
    ):
        return OSError(errno.ERANGE if status == 416 else errno.EINVAL, text, url)
    return None


def _patience() -> float:
    try:
        return max(float(os.environ.get(TIMEOUT) or _DEFAULT_SECONDS), 0.1)
    except ValueError:
        raise ConfigError(f"{TIMEOUT} is a number of seconds, and not {os.environ[TIMEOUT]!r}.") from None


def request(url: str, action: Callable[[Any, float], Result]) -> Result:
    """Calls `action(client, seconds)` until it works or time is up, with longer and longer pauses."""
    patience, pause = _patience(), 0.1
    deadline = time.monotonic() + patience
    while True:
        try:
            return action(client_for(url), max(min(deadline - time.monotonic(), patience / 2), 0.1))
        except ConfigError:
            raise
        except Exception as error:
            if lasting := lasting_error(error, url):
                raise lasting from error
            if time.monotonic() + pause >= deadline:
                cause = " ".join(str(error).split())[:300] or type(error).__name__
                advice = f"Check the network and try again, or raise {TIMEOUT}"
                raise OSError(
                    errno.EIO, f"the store kept failing for {patience:g} s ({cause}).\n{advice}", url
                ) from error
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, 10)
