"""The admin port. To add to it, put a router in ROUTERS."""

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse

from pginterlock.holds.errors import Conflict, Forbidden, HoldError, NotFound
from pginterlock.store.store import StoreError
from pginterlock.web import api, record_api
from pginterlock.web.auth import BadTokens
from pginterlock.web.documents import Json
from pginterlock.web.envelope import Envelope
from pginterlock.web.services import Provided, Services

_STATUS: dict[type[Exception], int] = {Forbidden: 403, NotFound: 404, Conflict: 409, StoreError: 503}

probes = APIRouter(include_in_schema=False)


@probes.api_route("/healthz", methods=["GET", "HEAD"])
async def healthz() -> Response:
    return PlainTextResponse("ok\n")


@probes.api_route("/readyz", methods=["GET", "HEAD"])
async def readyz(services: Provided) -> Response:
    obstacle = await services.ready()
    return PlainTextResponse(f"{obstacle}\n", 503) if obstacle else PlainTextResponse("ok\n")


@probes.get("/metrics")
async def metrics(services: Provided) -> Response:
    return Response(services.metrics(), media_type="text/plain; version=0.0.4; charset=utf-8")


ROUTERS = (probes, api.router, record_api.router)


def create_app(services: Services) -> FastAPI:
    # The generated API pages would load scripts from a CDN, and answer without a token.
    app = FastAPI(title="pginterlock", openapi_url=None, docs_url=None, redoc_url=None)
    app.state.services = services
    app.state.bad_tokens = BadTokens(services.settings.bad_tokens_per_minute)
    app.add_middleware(Envelope, request_bytes=services.settings.request_bytes)
    app.add_exception_handler(HoldError, _refused)
    app.add_exception_handler(StoreError, _refused)
    app.add_exception_handler(RequestValidationError, _malformed)
    for router in ROUTERS:
        app.include_router(router)
    return app


async def _refused(request: Request, error: Exception) -> Response:
    return Json({"detail": str(error)}, _STATUS.get(type(error), 422))


async def _malformed(request: Request, error: Exception) -> Response:
    """One sentence, like every other error, and without the input that FastAPI would echo."""
    assert isinstance(error, RequestValidationError)
    faults = [
        f"{'.'.join(part for part in fault['loc'][1:] if isinstance(part, str))[:100] or 'body'}: {fault['msg']}"
        for fault in error.errors()[:5]
    ]
    return Json({"detail": "; ".join(faults)}, 422)
