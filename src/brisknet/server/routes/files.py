"""Uploading data, and seeing what it holds."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, Field

from brisknet.server.limits import RefusalError
from brisknet.server.options import ColumnOptions, given_in
from brisknet.server.routes.services import Server
from brisknet.server.sandbox import JobSpec
from brisknet.server.store import UploadedFile

router = APIRouter(prefix="/files", tags=["files"])

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class ColumnContents(BaseModel):
    """What a column holds. The counts are null if its cells are such as lists."""

    name: str
    missing: int | None
    distinct: int | None
    examples: list[str]


class ClassCount(BaseModel):
    """A class, and how many samples it has."""

    name: str
    count: int


class PartContents(BaseModel):
    """The images or sequences that are trained on, or those that are scored on."""

    count: int
    classes: list[ClassCount]


class FileContents(BaseModel):
    """What a file holds, as far as that is known without a target."""

    holds: Literal["table", "images", "sequences"]
    rows: int | None = None
    rows_counted: int | None = Field(None, description="Of a large table, only the first are.")
    targets: list[str] = Field([], description="Those that the file itself marks as such.")
    columns: list[ColumnContents] = []
    training: PartContents | None = None
    test: PartContents | None = Field(None, description="A folder's own test part.")
    problems: list[str] = Field([], description="Why training on it alone would stop.")
    remarks: list[str]


async def _upload(file: str, server: Server) -> UploadedFile:
    return server.store.uploads.get(file)


Upload = Annotated[UploadedFile, Depends(_upload)]


@router.post("", status_code=201, openapi_extra={"requestBody": {"content": _BYTES}})
async def upload_file(
    name: Annotated[str, Query(min_length=1, max_length=255)], request: Request, server: Server
) -> UploadedFile:
    """Upload a file as the body itself. Its name tells its kind; a .zip stands for a folder."""
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise RefusalError(422, "send the file itself and not a form: curl --data-binary @FILE")
    expected = int(request.headers.get("content-length", 0))
    return await server.store.uploads.add(name, expected, request.stream())


@router.get("")
async def list_files(server: Server) -> list[UploadedFile]:
    return server.store.uploads.all()


@router.delete("/{file}", status_code=204)
async def delete_file(file: Upload, server: Server) -> None:
    if jobs := server.store.jobs.needing(file.id):
        raise RefusalError(409, f"job {jobs[0]} still needs {file.name}")
    server.store.uploads.remove(file)


@router.post("/{file}/columns")
async def read_columns(
    file: Upload, server: Server, options: ColumnOptions | None = None
) -> FileContents:
    """List a table's columns, or the classes of images or sequences.

    The body may say how the file is written. What a column is taken for depends on the target and
    the model, so a job's preview tells that.
    """
    paths, sources = server.store.inputs({"data": file.id})
    spec = JobSpec("columns", paths, given_in(options))
    return FileContents(**await server.inline_tasks.report_of(spec, sources))
