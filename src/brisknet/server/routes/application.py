"""The routes, the guards and the page, as one application."""

import json
import mimetypes
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

import brisknet
from brisknet.server.job_options import ColumnOptions, JobOptions, JobRequest, PredictionOptions
from brisknet.server.routes import files, jobs, networks, results, status
from brisknet.server.routes.guards import API, REFUSALS, Guard, explain_failures
from brisknet.server.routes.services import Services

_PAGE = Path(__file__).parents[1] / "page"


def application(services: Services, token: str) -> FastAPI:
    app = FastAPI(
        title="brisknet",
        summary="Train neural networks on a team's fast machines.",
        version=brisknet.__version__,
        docs_url=None,  # both would fetch their scripts from elsewhere
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services = services
    described = [Depends(HTTPBearer(auto_error=False))]  # it is the guard that enforces it
    for module in status, files, jobs, results, networks:
        app.include_router(module.router, prefix=API, dependencies=described, responses=REFUSALS)
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise
    app.add_route("/page/schemas.js", _schemas)
    app.mount("/page", StaticFiles(directory=_PAGE))
    app.add_route("/", _front_page)
    app.add_middleware(Guard, token=token, most_upload_bytes=services.store.limits.upload_bytes)
    explain_failures(app)
    return app


async def _schemas(request: Request) -> Response:
    """Give the schemas from which the page makes its forms, as a module that it can import."""
    bodies = JobRequest, JobOptions, ColumnOptions, PredictionOptions
    schemas = {each.__name__: each.model_json_schema()["properties"] for each in bodies}
    return Response(f"export default {json.dumps(schemas)};", media_type="text/javascript")


async def _front_page(request: Request) -> FileResponse:
    return FileResponse(_PAGE / "index.html")
