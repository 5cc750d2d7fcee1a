"""The review app's addresses, and who may use them: only this machine, and only with the token that is printed."""

import secrets
import socket
import threading
import webbrowser
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import Field

from mce_monai.app.readers import compare_readers
from mce_monai.app.report.pages import case_page, static_text, templates
from mce_monai.app.review.actions import Action
from mce_monai.app.review.desk import Desk
from mce_monai.app.review.open_case import OpenCase
from mce_monai.app.review.screen import screen_of
from mce_monai.app.review.sources import MissingInputError
from mce_monai.clinical.edits import Checked, View
from mce_monai.errors import InputError, one_line
from mce_monai.records.readings import ConflictError, State, login_name

LOOPBACK = "127.0.0.1"
_MOST_BODY_BYTES = 100_000
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Frame-Options": "DENY",
}
_OWN_FILES = ("app.css", "editor.js", "worklist.js", "case_queue.mjs", "app.js")


class EditRequest(Checked):
    """An action on the reading that the page has seen."""

    revision: int
    action: Action


class VerdictRequest(Checked):
    """A new state for the reading and the numbers that the page has seen."""

    revision: int
    stamp: str
    state: State
    comment: str = Field("", max_length=2000)


class LocateRequest(Checked):
    """Where a missing input lies now."""

    path: str = Field(min_length=1, pattern=r"^[^\x00]*$")


class ConfirmRequest(Checked):
    """The view and the stage of an exam's clip and, for perfusion, perhaps its dynamic range."""

    view: View
    stage: str = Field(min_length=1, max_length=40)
    dynamic_range_db: float | None = Field(None, ge=10, le=120)


def refusal(request: Request, token: str, port: int) -> str | None:
    """Say why a request is refused, if it is. Any page in the same browser can send one to this port."""
    hosts = (f"{LOOPBACK}:{port}", f"localhost:{port}")
    if request.headers.get("host") not in hosts:
        return "this server answers only at its own address"
    if request.headers.get("origin") not in (None, *(f"http://{host}" for host in hosts)):
        return "this server answers only its own page"
    if not secrets.compare_digest(request.query_params.get("token", "").encode(), token.encode()):
        return "open the whole address that `mce-monai review` printed; it is new at every start"
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > _MOST_BODY_BYTES:
        return f"a request must state its length, of at most {_MOST_BODY_BYTES:,} bytes"
    return None


def create_app(desk: Desk, token: str, port: int) -> FastAPI:
    """Give the app. It serves its own files and what `desk` makes of the results, and never a file by its path."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=desk.catch_up, daemon=True).start()
        yield
        desk.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        reason = refusal(request, token, port)
        response = JSONResponse({"message": reason}, 403) if reason else await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    def explain(_: Request, error: Exception) -> Response:
        content = {"message": one_line(error, with_path=True), "is_missing": isinstance(error, MissingInputError)}
        return JSONResponse(content, 409 if isinstance(error, ConflictError) else 422)

    @app.exception_handler(RequestValidationError)
    def explain_request(_: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return JSONResponse({"message": f"{fault['loc'][-1]}: {fault['msg'].lower()}"}, 422)

    _add_pages(app, desk, token)
    _add_cases(app, desk)
    return app


def _add_pages(app: FastAPI, desk: Desk, token: str) -> None:
    own_files = {name: (files(__package__) / "static" / name).read_text(encoding="utf-8") for name in _OWN_FILES}
    static = {name: str(static_text(name)) for name in ("pages.css", "viewer.js")} | own_files

    @app.get("/")
    def page() -> Response:
        values = {"token": token, "files": list(static), "desk": desk, "title": desk.store.folder.resolve().name}
        return HTMLResponse(templates().get_template("review.html").render(values))

    @app.get("/static/{name}")
    def static_file(name: str) -> Response:
        if name not in static:
            raise HTTPException(404)
        return Response(static[name], media_type="text/css" if name.endswith(".css") else "text/javascript")

    @app.get("/worklist")
    def worklist() -> Response:
        return JSONResponse(desk.worklist())

    @app.get("/readers")
    def readers() -> Response:
        if desk.is_blind:
            raise InputError("a blind reader sees nothing of the others")
        rows = compare_readers(desk.store.folder)
        return HTMLResponse(templates().get_template("readers.html").render(title="Agreement", rows=rows))


def _add_cases(app: FastAPI, desk: Desk) -> None:
    def case_named(name: str) -> OpenCase:
        try:
            return desk.case(name)
        except KeyError:
            raise HTTPException(404) from None

    def screen(case: OpenCase, **more: Any) -> Response:
        return JSONResponse(screen_of(case) | {"exam_row": desk.exam_row(case.name)} | more)

    @app.get("/cases/{name}")
    def show(name: str) -> Response:
        return screen(case_named(name))

    @app.get("/cases/{name}/pictures")
    def pictures(name: str) -> Response:
        case = case_named(name)
        return JSONResponse(case.pictures(case.stored()[1]))

    @app.get("/cases/{name}/frames/{frame}")
    def frame_picture(name: str, frame: int) -> Response:
        return Response(case_named(name).sharp_picture(frame), media_type="image/jpeg")

    @app.get("/cases/{name}/report")
    def report(name: str) -> Response:
        case = case_named(name)
        result = case.shown(case.reading())
        return HTMLResponse(case_page(result, case.pictures(result), has_index=False))

    @app.post("/cases/{name}/load")
    def load(name: str) -> Response:
        case = case_named(name)
        return screen(case, notice=case.load())

    @app.post("/cases/{name}/edits")
    def edit(name: str, request: EditRequest) -> Response:
        desk.edit(case_named(name).name, request.action, request.revision)
        return screen(case_named(name))

    @app.post("/cases/{name}/verdict")
    def judge(name: str, request: VerdictRequest) -> Response:
        desk.judge(case_named(name).name, request.state, request.revision, request.stamp, request.comment)
        return screen(case_named(name))

    @app.post("/cases/{name}/confirmation")
    def confirm(name: str, request: ConfirmRequest) -> Response:
        desk.confirm(case_named(name).name, {key: str(value) for key, value in request if value is not None})
        return screen(case_named(name))

    @app.post("/cases/{name}/input")
    def locate(name: str, request: LocateRequest) -> Response:
        desk.locate(case_named(name).name, Path(request.path.strip().strip('"')).expanduser())
        return screen(case_named(name))


def serve(folder: Path, port: int = 0, reader: str | None = None, blind: bool = False, browser: bool = True) -> None:
    """Print the app's address, and serve it until the program is interrupted.

    Args:
        folder: the results.
        port: the port on this machine; with 0, any free one.
        reader: the name that the record gets; by default the login name.
        blind: keep this reader's work apart from the results and from all other readers'.
        browser: open the address in the default browser.
    """
    if blind and not reader:
        raise InputError("a blind reading needs the reader's name")
    if not 0 <= port < 2**16:
        raise InputError("a port is a number up to 65535")
    desk, token = Desk(folder, reader or login_name(), blind), secrets.token_urlsafe(24)
    with socket.create_server((LOOPBACK, port)) as listener:
        port = listener.getsockname()[1]
        config = uvicorn.Config(create_app(desk, token, port), log_config=None, log_level="warning", access_log=False)
        print(address := f"http://{LOOPBACK}:{port}/?token={token}", flush=True)
        saving = (
            "The folder is read-only, so nothing can be changed"
            if desk.store.is_read_only
            else "Every edit is saved at once"
        )
        print(f"Reading as {desk.reader}. {saving}; Ctrl+C stops the server.", flush=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        uvicorn.Server(config).run([listener])
