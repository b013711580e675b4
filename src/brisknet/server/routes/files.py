"""Uploading data, and seeing how it is understood."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, Field

from brisknet.server.job_options import ColumnOptions, given_in
from brisknet.server.limits import RefusalError
from brisknet.server.routes.services import Server
from brisknet.server.uploads import File
from brisknet.server.work.order import Order

router = APIRouter(prefix="/files", tags=["files"])

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class Column(BaseModel):
    name: str
    holds: str = Field(description="numeric, categorical, date, text, ignored or unreadable.")
    note: str
    task: Literal["classification", "regression"] | None = Field(description="As the target.")
    missing: int
    distinct: int
    examples: list[str]


class Preview(BaseModel):
    holds: Literal["table", "images", "sequences"]
    rows: int | None = None
    targets: list[str] = Field([], description="Those that the file itself marks as such.")
    columns: list[Column]
    remarks: list[str]


async def _upload(file: str, server: Server) -> File:
    return server.store.uploads.get(file)


Upload = Annotated[File, Depends(_upload)]


@router.post("", status_code=201, openapi_extra={"requestBody": {"content": _BYTES}})
async def upload_file(
    name: Annotated[str, Query(min_length=1, max_length=255)], request: Request, server: Server
) -> File:
    """The body is the file itself. Its name tells its kind, and a .zip stands for a folder."""
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise RefusalError(422, "send the file itself and not a form: curl --data-binary @FILE")
    expected = int(request.headers.get("content-length", 0))
    return await server.store.uploads.add(name, expected, request.stream())


@router.get("")
async def list_files(server: Server) -> list[File]:
    return server.store.uploads.all()


@router.delete("/{file}", status_code=204)
async def delete_file(file: Upload, server: Server) -> None:
    if jobs := server.store.jobs.needing(file.id):
        raise RefusalError(409, f"job {jobs[0]} still needs {file.name}")
    server.store.uploads.remove(file)


@router.post("/{file}/columns")
async def read_columns(
    file: Upload, server: Server, options: ColumnOptions | None = None
) -> Preview:
    """How a table's columns are understood. The body may say how the file is written."""
    paths, sources = server.store.inputs({"data": file.id})
    sandbox = await server.errands.run(Order("columns", paths, given_in(options)), sources)
    sandbox.close()
    assert sandbox.result
    remarks = [each["text"] for each in sandbox.take_events() if each["kind"] == "remark"]
    return Preview(**sandbox.result.report, remarks=remarks)
