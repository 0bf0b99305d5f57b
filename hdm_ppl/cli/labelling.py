"""`hdm label`."""

import threading
import webbrowser
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from hdm_ppl.io.articulation import read_articulation
from hdm_ppl.speech.labelling.document import Document


def label(
    audio: Path,
    labels: Path | None,
    articulation: Path | None,
    out: Path | None,
    channel: int | None,
    port: int,
    browse: bool,
) -> None:
    if not find_spec("flask"):
        raise ValueError('the labelling page is an extra; in a clone, run: pip install ".[label]"')
    if not 0 <= port < 2**16:
        raise ValueError(f"--port is {port}; it must be from 0 to 65535")
    from hdm_ppl.speech.labelling import server

    traces = read_articulation(articulation) if articulation else None
    document = Document(audio, labels, out, channel)
    listening, address = server.start(document, traces, port)
    print(f"Open {address}\nSave writes {document.destination}. Press Ctrl+C here to stop.", flush=True)
    # So that the first point need not wait for compiling.
    threading.Thread(target=document.tracks, args=[((0, 1, 500),)]).start()
    if browse:
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    with suppress(KeyboardInterrupt):
        listening.serve_forever()
