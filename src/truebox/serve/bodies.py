"""Request bodies: read into memory within limits, and never to disk."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from truebox.serve.limits import BODY_SECONDS, MEBIBYTE, HttpError, Limits

_EITHER_WRAPPER = 32 + zlib.MAX_WBITS  # gzip's, or that of what HTTP calls deflate
_MOST_PARTS = 16


class Bodies:
    """A body counts towards `held` as it arrives, so a client that sends slowly takes no room from the others."""

    def __init__(self, limits: Limits) -> None:
        self.held, self._limits = 0, limits

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        """The body, decompressed. It is counted until the block ends."""
        most, size, sent = self._limits.body, 0, 0
        if int(request.headers.get("content-length", 0)) > most:
            raise self._too_large()
        encoding = request.headers.get("content-encoding", "identity").strip().lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise HttpError(415, "The body's Content-Encoding is neither gzip nor deflate.")
        inflater = None if encoding == "identity" else zlib.decompressobj(_EITHER_WRAPPER)
        chunks = []
        try:
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    async for chunk in request.stream():
                        sent += len(chunk)
                        chunks.append(inflater.decompress(chunk, most - size + 1) if inflater else chunk)
                        size, self.held = size + len(chunks[-1]), self.held + len(chunks[-1])
                        if max(sent, size) > most:
                            raise self._too_large("" if sent > most else ", decompressed,")
                        if self.held > self._limits.held:
                            raise HttpError(503, "The server holds as many bytes as it may. Try again shortly.")
                if inflater and (not inflater.eof or inflater.unused_data):
                    raise zlib.error
            except TimeoutError:
                raise HttpError(408, f"The body did not arrive within {BODY_SECONDS:g} seconds.") from None
            except zlib.error:
                raise HttpError(400, f"The body is not one whole {encoding} stream.") from None
            body = b"".join(chunks)
            chunks.clear()
            yield body
        finally:
            self.held -= size

    def _too_large(self, when: str = "") -> HttpError:
        return HttpError(413, f"The body{when} is over the limit of {self._limits.body / MEBIBYTE:g} MiB.")


@dataclass
class _Part:
    header: bytes = b""
    name: bytes = b""
    filename: bytes | None = None
    data: list[bytes] = field(default_factory=list)


def read_form(body: bytes, content_type: str) -> tuple[bytes, str, list[tuple[str, str]]]:
    """The one file of a multipart form, whatever its field is called; the file's name; and the other fields."""
    parts: list[_Part] = []
    ended = []

    def begin() -> None:
        if len(parts) == _MOST_PARTS:
            raise HttpError(413, f"The form has more than {_MOST_PARTS} parts. Send one file.")
        parts.append(_Part())

    def header_value(data: bytes, start: int, end: int) -> None:
        parts[-1].header += data[start:end]

    def header_end() -> None:
        kind, options = parse_options_header(parts[-1].header)
        parts[-1].header = b""
        if kind.lower() == b"form-data":
            parts[-1].name, parts[-1].filename = options.get(b"name", b""), options.get(b"filename")

    try:
        MultipartParser(
            parse_options_header(content_type)[1][b"boundary"],
            {
                "on_part_begin": begin,
                "on_header_value": header_value,
                "on_header_end": header_end,
                "on_part_data": lambda data, start, end: parts[-1].data.append(data[start:end]),
                "on_end": lambda: ended.append(True),
            },
        ).write(body)
    except (FormParserError, KeyError, ValueError):
        ended.clear()
    if not ended:
        raise HttpError(400, "The form is damaged or cut short.")
    files = [part for part in parts if part.filename is not None] or (parts if len(parts) == 1 else [])
    if len(files) != 1:
        raise HttpError(400, f"The form has {len(files)} files. Send one in each request.")
    fields = [(_text(part.name), _text(b"".join(part.data))) for part in parts if part is not files[0]]
    return b"".join(files[0].data), _text(files[0].filename or b""), fields


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
