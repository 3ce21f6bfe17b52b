"""The real OHIF viewer in headless Chromium, served with a DICOMweb address under one loopback origin."""

import json
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import requests
from playwright.sync_api import sync_playwright

ARGUMENTS = [
    *("--use-gl=angle", "--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--no-first-run", "--disable-quic"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SOURCE = {
    **dict.fromkeys(["qidoRoot", "wadoRoot", "wadoUriRoot"], "/dicom-web"),
    **dict.fromkeys(["imageRendering", "thumbnailRendering"], "wadors"),
    "name": "orthanc",
    "omitQuotationForMultipartRequest": True,
}
CONFIG = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "maxNumberOfWebWorkers": 1,
    "showStudyList": False,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": SOURCE,
        }
    ],
}
# On a busy machine OHIF draws once more into a pane that it has just replaced, whatever it was given to show.
OWN_RACE = "The stack viewport has been destroyed"


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/dicom-web"):
            return self.do_POST()
        if self.path == "/app-config.js":
            return self._reply(200, "text/javascript", f"window.config = {json.dumps(CONFIG)}".encode())
        self.path = "/index.html" if self.path.startswith("/viewer") else self.path
        return super().do_GET()

    def do_POST(self):
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with requests.Session() as session:
            session.trust_env = False
            url = self.server.archive + self.path.removeprefix("/dicom-web")
            reply = session.request(self.command, url, headers=headers, data=body)
        self._reply(reply.status_code, reply.headers.get("Content-Type", "text/plain"), reply.content)

    def _reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def viewing(need, dist, archive, study_uid):
    """Yield a page that shows a study, and the list of the errors that it has thrown."""
    need(chromium := shutil.which("chromium"), "chromium is not installed")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=dist)) as server,
        sync_playwright() as driver,
    ):
        server.archive, origin, errors = archive, f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        browser = driver.chromium.launch(executable_path=chromium, args=ARGUMENTS)
        try:
            page = browser.new_page(
                viewport={"width": 1100, "height": 620}, service_workers="block", reduced_motion="reduce"
            )
            page.set_default_timeout(120_000)
            page.route(lambda url: url.startswith("http") and not url.startswith(origin), lambda route: route.abort())
            page.on("pageerror", lambda error: errors.extend([error.message] * (OWN_RACE not in error.message)))
            page.add_init_script("localStorage.shownTours = JSON.stringify(['basicViewerTour'])")
            page.goto(f"{origin}/viewer?StudyInstanceUIDs={study_uid}")
            yield page, errors
        finally:
            browser.close()
            server.shutdown()
