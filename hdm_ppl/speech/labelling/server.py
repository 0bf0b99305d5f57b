"""The page's server. No request names a file, and only the page itself is answered."""

import logging
import secrets
import threading
from typing import Any

from flask import Flask, Response, abort, request
from werkzeug.serving import BaseWSGIServer, make_server

from hdm_ppl.io.intervals import without_gaps
from hdm_ppl.io.parameters import Parameters
from hdm_ppl.speech.labelling import views
from hdm_ppl.speech.labelling.document import Document
from hdm_ppl.speech.refit import as_points

_HOST, _MOST_PIXELS, _MOST_BYTES = "127.0.0.1", 8000, 2**26
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; "
    "base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _guarded(key: str) -> Flask:
    """Every route lies under the key, which other pages and other users of the machine do not know."""
    app = Flask(__name__, static_folder="page", static_url_path=f"/{key}/page")
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=_MOST_BYTES)

    @app.before_request
    def refuse_other_pages() -> None:
        opens_page = (
            request.endpoint == "index" and request.headers.get("Sec-Fetch-Dest", "document") == "document"
        )
        from_elsewhere = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if request.origin not in (None, f"http://{request.host}") or (from_elsewhere and not opens_page):
            abort(403)

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    for kind in (ValueError, TypeError, KeyError, OSError):
        app.register_error_handler(kind, lambda error: ({"error": str(error)}, 400))
    return app


def make_app(document: Document, articulation: Parameters | None, key: str) -> Flask:
    app, lock = _guarded(key), threading.Lock()

    def view() -> views.View:
        found = views.View(
            float(request.args["start"]), float(request.args["end"]), int(request.args["width"])
        )
        if not (0 <= found.start < found.end < float("inf") and 0 < found.width <= _MOST_PIXELS):
            raise ValueError(f"{found} is no stretch of the recording")
        return found

    @app.get(f"/{key}/")
    def index() -> Response:
        return app.send_static_file("index.html")

    @app.get(f"/{key}/document")
    def opened() -> dict[str, Any]:
        tiers = [
            (
                name,
                tier if tier and tier[0].start == tier[0].end else without_gaps(tier, 0, document.duration),
            )
            for name, tier in document.tiers.items()
        ]
        channels = articulation and (articulation.channels or range(1, articulation.values.shape[1] + 1))
        return {
            "name": document.audio.name,
            "duration": document.duration,
            "tiers": tiers,
            "points": document.points,
            "traces": list(channels or ()),
            "destination": str(document.destination),
        }

    @app.get(f"/{key}/signals")
    def signals() -> dict[str, Any]:
        return {
            "waveform": views.waveform(document.samples, view()),
            "traces": articulation and views.traces(articulation, view()),
        }

    @app.get(f"/{key}/spectrogram")
    def spectrogram() -> Response:
        return Response(
            views.spectrogram_png(document.samples, view(), float(request.args["top"])), mimetype="image/png"
        )

    @app.get(f"/{key}/sound")
    def sound() -> Response:
        return Response(views.sound_wav(document.samples, view()), mimetype="audio/wav")

    @app.post(f"/{key}/tracks")
    def tracks() -> dict[str, Any]:
        return views.formants(
            document.tracks(tuple(as_points(request.get_json()["points"], document.frames))), view()
        )

    @app.post(f"/{key}/save")
    def save() -> dict[str, Any]:
        with lock:
            return {
                "destination": str(document.save(request.get_json()["tiers"], request.get_json()["points"]))
            }

    return app


def start(document: Document, articulation: Parameters | None, port: int) -> tuple[BaseWSGIServer, str]:
    """A server that is listening but not yet serving, and its page's address."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    key = secrets.token_urlsafe(24)
    server = make_server(_HOST, port, make_app(document, articulation, key), threaded=True)
    return server, f"http://{_HOST}:{server.server_port}/{key}/"
