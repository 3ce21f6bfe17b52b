"""`medvlm listen`: receive studies by C-STORE, and measure them."""

from __future__ import annotations

import argparse
import signal
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", required=True, help="the result folder; the images go into DIR/received")
    add("--port", type=int, default=11112, metavar="N", help="default: %(default)s; 0 takes any free one")
    add("--host", default="127.0.0.1", metavar="IP", help="listen on this address (default: to this machine alone)")
    add("--allow", action="append", default=[], metavar="TITLE[@IP]", help="a caller to accept; may be repeated")
    add("--tls", action="store_true", help="take TLS alone, with the certificate in MEDVLM_PACS_CERT")
    add("--quiet", type=float, default=30, metavar="SECONDS", help="wait so long for more images (default: 30)")
    add("--send", metavar="URL", help="send the DICOM results to https://HOST/dicom-web or dicom://TITLE@HOST:PORT")
    add("--settings", type=Path, metavar="TOML", help="the site's settings")
    add("--model", help="a bundle folder or hub name (default: the bundled model)")
    add("--device", help="cpu, cuda or cuda:N")
    add("--workers", type=int, metavar="N", help="processes that measure (default: one per core, up to 8)")


def run(args: argparse.Namespace) -> int:
    import warnings

    from dicom_tools.pacs.titles import Caller, own_title
    from pipelines.batch import Model, read_settings
    from pipelines.listen import listening

    say = partial(print, flush=True)
    with (
        suppress(KeyboardInterrupt),  # What is cut off is done again at the next start.
        warnings.catch_warnings(action="ignore"),  # pydicom's quote the values of tags.
        listening(
            args.out,
            ("127.0.0.1" if args.host == "localhost" else args.host, args.port),
            callers=[Caller.parse(text) for listed in args.allow for text in listed.split(",")],
            tls=args.tls,
            quiet_s=args.quiet,
            settings=args.settings and read_settings(args.settings),
            model=Model(args.model, args.device),
            workers=args.workers,
            send=args.send,
            say=say,
        ) as listener,
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        host, port = listener.address
        say(f"Listening at dicom{'s' * args.tls}://{own_title()}@{f'[{host}]' if ':' in host else host}:{port}")
        listener.serve(threading.Event())
    return 0
