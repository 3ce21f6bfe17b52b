"""`medvlm view`: the reading page."""

from __future__ import annotations

import argparse
import signal
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from medvlm_num import Measurer

_OPENER = ".medvlm/open.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("root", type=Path, metavar="ROOT", help="a folder of studies, which is only read")
    add("--out", type=Path, metavar="DIR", required=True, help="the result folder: a batch's, or a new one")
    add("--port", type=int, metavar="N", help="listen on this port of 127.0.0.1 (default: 8642, or else any free one)")
    add("--no-browser", action="store_true", help="only print the link")
    add(
        "--send",
        metavar="URL",
        help="offer to send signed results to https://HOST/dicom-web or dicom://TITLE@HOST:PORT",
    )
    add("--settings", type=Path, metavar="TOML", help="the site's settings, for sending")
    add("--model", help="a bundle folder or hub name (default: the bundled model)")
    add("--device", help="cpu, cuda or cuda:N")


def run(args: argparse.Namespace) -> int:
    import logging
    import warnings
    import webbrowser

    from dicom_tools import InputError
    from pipelines.batch.settings import SiteSettings, read_settings
    from pipelines.results import ResultFolder
    from pipelines.view import Desk, Server

    if not args.root.exists():
        raise InputError("the folder of scans does not exist")
    folder, delivery = ResultFolder(args.out, inputs=args.root), None
    settings = read_settings(args.settings) if args.settings else SiteSettings()
    if args.send:
        from pipelines.batch.delivery import Delivery

        delivery = Delivery(args.send, timeout_s=settings.pacs_timeout_s)
    measurer = load_model(args)
    logging.getLogger("pydicom").setLevel(logging.ERROR)  # Its warnings quote the values of tags.
    with warnings.catch_warnings(action="ignore"), folder, closing(Desk(args.root, folder, measurer, delivery)) as desk:
        server = Server(desk, args.port)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Either way the files are finished first.
        with suppress(KeyboardInterrupt):
            print(f"Reading page: {server.link}\nEach edit is saved at once. Ctrl+C ends it.", flush=True)
            if not args.no_browser:
                # Other users can read a command's arguments, so the browser gets a private file that leads on.
                folder.write(_OPENER, f'<meta http-equiv="refresh" content="0; url={server.link}">'.encode())
                threading.Thread(target=webbrowser.open, args=[(folder.path / _OPENER).as_uri()], daemon=True).start()
            server.serve_page()
    return 0


def load_model(args: argparse.Namespace) -> Measurer:
    """Load the model and use it once, so that a reader's first click is as quick as the rest."""
    from medvlm_num import Measurer
    from pipelines.phantoms import Lesion, make_phantom

    measurer, nodule = Measurer(args.model, device=args.device), Lesion((-84, 28, 20), 16, 12)
    measurer.measure(make_phantom([nodule], z_range_mm=(10, 30), size=128), lps=nodule.centre_lps)
    return measurer
