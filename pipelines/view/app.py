"""The page's HTTP interface. No address names a file: scans are reached only by a study's key."""

from __future__ import annotations

import tempfile
import traceback
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Body, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, Response

from dicom_tools import InputError, Outline
from medvlm_num.files import in_words
from pipelines.outputs.review import render_live_page
from pipelines.results import Conflict
from pipelines.results.decisions import import_decisions
from pipelines.results.record import digest, to_json
from pipelines.view import edits, summary
from pipelines.view.desk import Desk
from pipelines.view.guard import Guard
from pipelines.view.library import OPEN_STUDIES
from pipelines.view.report import render_report
from pipelines.view.stack import PageSeries

_SERIES = "/api/studies/{key}/series/{label}"


def make_app(desk: Desk, token: str) -> Guard:
    """Return the ASGI application, which answers only under `/token/`."""
    app, store, library = FastAPI(openapi_url=None, redirect_slashes=False), desk.store, desk.library
    site = {"folder": digest(desk.folder.path), "sends": bool(desk.delivery)}
    page = render_live_page(Path(__file__).parent / "web", site)

    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    def refuse(_: Request, error: Exception) -> Response:
        status = 409 if isinstance(error, Conflict) else 400 if isinstance(error, InputError) else 500
        return _json({"error": in_words(error)}, status)

    @app.exception_handler(Exception)
    def fail(_: Request, error: Exception) -> Response:
        frame = traceback.extract_tb(error.__traceback__)[-1]  # Its message may quote a header.
        said = f"unexpected {type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"
        return _json({"error": said}, 500)

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _json({"error": f"{first['loc'][-1]}: {first['msg'].lower()}"}, 400)

    @app.get("/")
    def index() -> Response:
        return HTMLResponse(page)

    @app.get("/api/status")
    def status(patient: str = "") -> Response:
        versions = {"version": store.version(), "patient": store.version(patient)}
        return _json({**versions, "listed": library.is_listed, "problem": desk.exporter.problem})

    @app.get("/api/list")
    def worklist() -> Response:
        return _json(summary.worklist(store, library))

    @app.get("/api/studies/{key}/patient")
    def patient(key: str) -> Response:
        library.admit(key)
        return _json(summary.patient(store, key))

    @app.get("/api/studies/{key}")
    def study(key: str) -> Response:
        opened = library.open(key)
        default = opened.scans.study.usable[0].label
        return _json({"series": opened.listing(), "default": default, "homes": opened.homes(store.study(key))})

    @app.get(_SERIES)
    def geometry(key: str, label: str) -> Response:
        return _json(library.open(key).stack(label).geometry())

    def stack_of(key: str, label: str, stamp: str) -> PageSeries:
        if stamp not in ("", (stack := library.open(key).stack(label)).stamp):
            raise InputError("the series has changed on disk: reload the page")
        return stack

    @app.get(_SERIES + "/slices/{n}")
    def image(key: str, label: str, n: int, stamp: str = "") -> Response:
        return _pixels(stack_of(key, label, stamp).image(n))

    @lru_cache(OPEN_STUDIES)
    def stored_outlines(key: str, _version: int) -> dict[int, Outline]:
        shown = ((entry, summary.outlined(entry)) for entry in store.study(key).entries)
        return {entry.reading.id: finding.outline for entry, finding in shown if finding and finding.outline}

    @app.get(_SERIES + "/outlines/{n}")
    def outlines(key: str, label: str, n: int, reading: Annotated[list[int], Query(max_length=200)]) -> Response:
        stack, stored = library.open(key).stack(label), stored_outlines(key, store.version())
        return _json({number: stack.contours(stored[number], n) for number in reading if number in stored})

    @app.get(_SERIES + "/{plane}/{index}")
    def section(key: str, label: str, plane: Literal["sagittal", "coronal"], index: int, stamp: str = "") -> Response:
        return _pixels(stack_of(key, label, stamp).section(int(plane == "coronal"), index))

    @app.get("/api/studies/{key}/shift")
    def shift(key: str, series: str, earlier: str, earlier_series: str) -> Response:
        from pipelines.followup.registration import Registration  # SimpleITK is slow to import.

        then, now = library.open(earlier).stack(earlier_series).axial, library.open(key).stack(series).axial
        centre = then.to_lps((np.array(then.shape) - 1) / 2)
        return _json(np.array(Registration(then, now).transform.TransformPoint(centre.tolist())) - centre)

    @app.post("/api/studies/{key}/edits")
    def edit(key: str, change: Annotated[edits.Edit, Body()]) -> Response:
        outcome = desk.apply(key, change)
        if change.action == "sign":
            desk.exporter.flush()
        return _json({**asdict(outcome), "patient": summary.patient(store, key)})

    @app.post("/api/studies/{key}/send")
    def send(key: str) -> Response:
        desk.send(key)
        return _json({})

    @app.get("/report/{key}")
    def report(key: str) -> Response:
        desk.exporter.flush()
        return HTMLResponse(render_report(desk.folder, key))

    @app.post("/api/decisions")
    def decisions(author: edits.Name, table: Annotated[bytes, Body(media_type="text/csv")]) -> Response:
        with tempfile.TemporaryDirectory(dir=desk.folder.private) as place:
            (path := Path(place) / "decisions.csv").write_bytes(table)
            before = store.version()
            imported = import_decisions(store, path, author=author)
        for (key,) in store.db.rows("SELECT DISTINCT study FROM decisions WHERE id > ?", before):
            with desk.exporter.changing(key):
                pass
        return _json(imported)

    return Guard(app, token)


def _json(value: Any, status: int = 200) -> Response:
    return Response(to_json(value), status, media_type="application/json")


def _pixels(hu: np.ndarray) -> Response:
    """Little-endian 16-bit HU, row by row."""
    return Response(hu.tobytes(), media_type="application/octet-stream", headers={"X-Columns": str(hu.shape[1])})
