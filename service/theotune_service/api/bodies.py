"""Request bodies, read only after the caller is known and only up to a limit."""

from collections.abc import AsyncIterator, Awaitable, Callable

from fastapi import Request

from theotune_service.errors import TooLarge


async def chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    too_large = TooLarge(f"The body is larger than the limit of {limit:,} bytes.")
    if declared_size(request) > limit:
        raise too_large
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise too_large
        yield chunk


def declared_size(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


def at_most(limit: int) -> Callable[[Request], Awaitable[bytes]]:
    """A dependency that gives the whole body, whatever its content type."""

    async def body(request: Request) -> bytes:
        return b"".join([chunk async for chunk in chunks(request, limit)])

    return body
