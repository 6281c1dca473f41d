"""Uploading the user's code. It is checked as an archive, stored, and never imported here."""

import hashlib
import io
import zipfile
from pathlib import PureWindowsPath
from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import BaseModel

from theotune_service.api import bodies
from theotune_service.auth import Recheck
from theotune_service.context import Service
from theotune_service.errors import Invalid, TooLarge
from theotune_spaces import limits

router = APIRouter(tags=["experiments"])
_ZIP_BODY = {"content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}}}


class Code(BaseModel):
    id: str


@router.post("/code", status_code=201, openapi_extra={"requestBody": _ZIP_BODY})
def upload(
    service: Service, recheck: Recheck, body: Annotated[bytes, Depends(bodies.at_most(limits.CODE_BYTES))]
) -> Code:
    """Stores a zip of modules and data files. Pass its id as `code` when submitting, within a day."""
    recheck()
    _check(body)
    id = hashlib.sha256(body).hexdigest()
    with service.files.receive(len(body)) as file:
        file.write(body)
        sealed = service.files.seal(file)
        with service.database.transaction(write=True):  # code is dropped under the same lock
            service.files.keep_upload(sealed, id)
    return Code(id=id)


def _check(body: bytes) -> None:
    try:
        entries = zipfile.ZipFile(io.BytesIO(body)).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise Invalid(f"The code is not a zip archive: {error}.") from error
    if len(entries) > limits.CODE_FILES:
        raise TooLarge(f"The code has {len(entries):,} files; the limit is {limits.CODE_FILES:,}.")
    if sum(entry.file_size for entry in entries) > limits.CODE_UNPACKED_BYTES:
        raise TooLarge(f"Unpacked, the code is over the limit of {limits.CODE_UNPACKED_BYTES:,} bytes.")
    for entry in entries:
        path = PureWindowsPath(entry.filename)  # splits on both kinds of slash
        if path.anchor or ".." in path.parts:
            raise Invalid(f"The archive's file {entry.filename[:80]!r} would land outside its folder.")
