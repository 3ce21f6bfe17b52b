"""An OpenAI-compatible server on loopback, whose model boxes the white part of the last image, and questions for it."""

import base64
import io
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image


def write_questions(folder, count=6):
    """Write Task5.json, whose second images are 200 x 100, and return its records."""
    (folder / "Task5").mkdir(parents=True)
    records = []
    for n in range(count):
        box, names = [20 + 2 * n, 10, 80 + 2 * n, 50], [f"Task5/{n}_object.png", f"Task5/{n}_whole.png"]
        Image.new("RGB", (50, 40), (200, n, 0)).save(folder / names[0])
        (whole := Image.new("L", (200, 100))).paste(255, box)
        whole.save(folder / names[1])
        text = "Find <|box_start|>(5,4),(25,40)<|box_end|> in the second image."
        records.append({"task": "concept", "images": names, "question": text, "answer": box, "answer_image": 2})
    (folder / "Task5.json").write_text(json.dumps(records))
    return records


def sent_images(request):
    parts = request["messages"][0]["content"][:-1]
    return [base64.b64decode(part["image_url"]["url"].partition(";base64,")[2]) for part in parts]


def completion(text, finish="stop"):
    return 200, {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}]}


def looking(request):
    return completion("({},{}),({},{})".format(*Image.open(io.BytesIO(sent_images(request)[-1])).getbbox()))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"object": "list", "data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.append(self.headers["Authorization"])
        if self.path != "/v1/chat/completions" or self.headers["Content-Type"] != "application/json":
            self.send(404, {"detail": "Not Found"})
        elif reply := self.server.answer(request):
            self.send(*reply)

    def send(self, status, body, headers=()):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | dict(headers)).items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """Yield the server. Its `answer` maps a request to a status, a body and headers, or to None to hang up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.models = f"http://127.0.0.1:{server.server_port}/v1", ["lab/boxer-7B"]
        server.answer, server.requests, server.keys = looking, [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
