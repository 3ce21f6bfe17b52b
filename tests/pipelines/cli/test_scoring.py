import io
import json
import logging
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from PIL import Image

from pipelines.cli import main
from tests.medvlm_num.tasks.grounding.chat_server import completion, looking, sent_images, serving, write_questions

KEY = "sk-made-up-for-this-test"
ROOT = Path(__file__).parents[3]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MEDVLM_ENDPOINT_KEY", raising=False)
    write_questions(tmp_path / "tasks", 12)
    with serving() as running:
        yield running


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=taken.append))
    return taken


@pytest.fixture
def ask(server, capsys):
    def run(*words, code=0, url=None):
        assert main(["grounding", "endpoint", "tasks", url or server.url, "--out", "run", "--json", *words]) == code
        said = capsys.readouterr()
        return said.err if code == 2 else json.loads(said.out)

    return run


def in_turn(server, *replies):
    waiting = list(replies)
    server.answer = lambda request: waiting.pop(0) if waiting else looking(request)


def test_the_request_is_the_benchmarks_and_the_run_scores_alike_again(server, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert main(["grounding", "endpoint", "tasks", f"{server.url}/chat/completions/", "--workers", "1"]) == 0
    request, table = server.requests[0], capsys.readouterr().out
    assert (request["model"], request["max_tokens"], request["temperature"]) == ("lab/boxer-7B", 128, 0)
    assert sent_images(request) == [Path(f"tasks/Task5/0_{name}.png").read_bytes() for name in ("object", "whole")]
    assert request["messages"][0]["content"][-1]["text"] == (
        "Find <|box_start|>(5,4),(25,40)<|box_end|> in the second image.Format: <|box_start|>(x1,y1),(x2,y2)"
        "<|box_start|>. Strictly follow this format. Output only the coordinates. No additional text or explanation."
    )
    assert server.keys == [None] * 12 and "100.00 to 100.00" in table
    assert main(["grounding", "score", "tasks/runs/lab-boxer-7B"]) == 0
    assert table.startswith(capsys.readouterr().out)


def test_only_what_changed_is_asked_again(server, ask):
    assert ask("--per-task", "5")["resumed"] == 0
    with Path("run/replies.jsonl").open("a") as file:
        file.write('\n{"format": 1, "key": "cut sh')
    assert (ask()["resumed"], len(server.requests)) == (5, 12)
    Image.new("L", (9, 9)).save("tasks/Task5/3_object.png")
    assert ask()["resumed"] == 11
    for words in (["--model", "other"], ["--instruction", ""], ["--set", "max_tokens=null", "--set", "effort=low"]):
        assert ask(*words)["resumed"] == 0
    assert "max_tokens" not in server.requests[-1] and server.requests[-1]["effort"] == "low"


def test_thousandths_go_out_and_come_back_as_pixels(server, ask, capsys):
    server.answer = lambda _: completion([{"type": "text", "text": "[100, 100, 400, 500]"}])
    assert ask("--rescale", "--per-task", "1")["iou"] == pytest.approx(1)
    assert "(100,100),(500,1000)" in server.requests[0]["messages"][0]["content"][-1]["text"]
    assert main(["grounding", "score", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["iou"] == pytest.approx(1)


def test_other_formats_go_as_png_and_other_files_not_at_all(server, ask):
    Image.new("RGB", (5, 4), (200, 9, 0)).save("tasks/Task5/0_object.png", "BMP")
    Path("tasks/Task5/1_object.png").write_text("a private note")
    assert "1_object.png is not an image" in ask("--workers", "1", code=2)
    (request,) = server.requests
    sent = Image.open(io.BytesIO(sent_images(request)[0]))
    assert (sent.format, sent.getpixel((0, 0))) == ("PNG", (200, 9, 0))


def test_passing_faults_are_retried_with_bounded_pauses(server, ask, pauses):
    in_turn(server, (503, {}), None, (200, {}, {"Content-Length": 99}), (429, {}, {"Retry-After": 86400}))
    assert ask("--per-task", "1")["iou"] == 1
    assert len(server.requests) == 5 and pauses == pytest.approx([2.25, 4.25, 60], abs=0.25)


def test_a_silent_server_times_out(server, ask):
    over = threading.Event()
    server.answer = lambda _: over.wait(10) and None
    result = ask("--per-task", "1", "--timeout", "0.1", "--retries", "0", "--model", "m", code=1)
    over.set()
    assert result["missing"] == {"the server did not answer within the timeout": 1}


def test_an_outage_stops_the_run_scores_nothing_and_loses_nothing(server, ask):
    write_questions(Path("many"), 200)
    Path("tasks").rename("few")
    Path("many").rename("tasks")
    server.answer = lambda request: looking(request) if len(server.requests) <= 3 else (500, {})
    result = ask("--workers", "1", "--retries", "2", code=1)
    assert sum(result["missing"].values()) == 197 and "iou" not in result and not Path("run/answers.jsonl").exists()
    assert len(server.requests) - 3 in (3 * 8, 3 * 9, 3 * 10)
    server.answer = looking
    assert ask("--per-task", "9").items() >= {"resumed": 3, "iou": 1, "missing": {}}.items()


def test_a_refused_question_is_not_retried_and_counts_as_zero_only_on_request(server, ask):
    refusal = 400, {"error": {"message": "At most 1 image\x1b[2J: data:image/png;base64,AAAA"}}
    in_turn(server, refusal, completion(None, "length"))
    (cause,) = ask("--workers", "1", code=1)["missing"]
    assert cause == "the server answered HTTP 400 (At most 1 image [2J: data:image/png;...)"
    in_turn(server, refusal)
    result = ask("--score-missing", code=1)
    assert (result["iou"], len(server.requests), list(result["notes"].values())) == (10 / 12, 13, [1, 1, 1])


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ((401, {"error": {"message": f"Wrong key: {KEY[:12]}***"}}), 2),
        ((404, {"error": f"no model for {KEY}"}), 2),
        ((400, {"message": "x" * 285 + KEY}), 1),
        ((500, {"error": {"message": f"Bearer {KEY}"}}), 1),
        ((200, [KEY]), 1),
        (completion(f"1,2,3,4 says {KEY}"), 0),
    ],
)
def test_the_key_reaches_the_server_and_nothing_else(server, capsys, caplog, monkeypatch, reply, code):
    monkeypatch.setenv("MEDVLM_ENDPOINT_KEY", f"{KEY}\r\n")
    caplog.set_level(logging.DEBUG)
    server.answer = lambda _: reply
    assert main(["grounding", "endpoint", "tasks", server.url, "--out", "run", "--score-missing"]) == code
    written = [*capsys.readouterr(), caplog.text, *(path.read_text() for path in Path("run").iterdir())]
    assert set(server.keys) == {f"Bearer {KEY}"} and KEY[:12] not in "".join(written)


def test_neither_a_redirect_nor_a_proxy_is_followed(server, ask, monkeypatch):
    with serving() as other:
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        server.answer = lambda _: (307, {}, {"Location": f"{other.url}/chat/completions"})
        assert "HTTP 307" in ask("--workers", "1", code=2)
    assert (len(server.requests), other.requests) == (1, [])


@pytest.mark.parametrize(
    ("url", "key", "cause"),
    [
        ("127.0.0.1:{port}", "", "looks like"),
        ("http://me:" + KEY + "@127.0.0.1:{port}/v1", "", "no login"),
        ("http://127.0.0.1:{port}/v1?key=" + KEY, "", "no login"),
        ("http://127.0.0.1:{port}/v1", f"{KEY}\nmore", "the key alone"),
        ("http://127.0.0.1:{port}", KEY, "ends in /v1"),
    ],
)
def test_bad_addresses_and_keys_are_named_but_not_repeated(server, ask, monkeypatch, url, key, cause):
    monkeypatch.setenv("MEDVLM_ENDPOINT_KEY", key)
    said = ask(url=url.format(port=server.server_port), code=2)
    assert cause in said and KEY not in said


def test_a_key_goes_in_the_clear_to_loopback_only(server, ask, monkeypatch):
    monkeypatch.setenv("MEDVLM_ENDPOINT_KEY", KEY)
    monkeypatch.setattr("medvlm_num.tasks.grounding.endpoint._LOOPBACK", ())  # Our server stands in for a far one.
    assert "in the clear" in ask(code=2) and not server.requests


def test_bad_settings_and_a_busy_folder_are_refused(server, ask):
    assert "retries must be from 0 to 10" in ask("--retries", "11", code=2)
    assert "`stream`" in ask("--set", "stream=true", code=2)
    Path("run").mkdir()
    with FileLock("run/.lock"):
        assert "another run" in ask(code=2)
    server.models = ["a", "b"]
    assert "name the one" in ask(code=2) and not server.requests


def test_ctrl_c_ends_a_waiting_run_at_once_and_it_resumes(server, ask):
    waiting, over = threading.Event(), threading.Event()
    server.answer = lambda r: looking(r) if len(server.requests) <= 4 else waiting.set() or over.wait(60) and None
    code = (
        "import signal, sys; from pipelines.cli import main; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "code = main(); assert 'torch' not in sys.modules; sys.exit(code)"
    )
    words = ["grounding", "endpoint", Path("tasks").absolute(), server.url, "--out", Path("run").absolute()]
    with subprocess.Popen([sys.executable, "-c", code, *words, "--workers", "1"], cwd=ROOT) as process:
        assert waiting.wait(60)
        while Path("run/replies.jsonl").read_text().count("\n") < 4:
            over.wait(0.02)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    over.set()
    server.answer = looking
    assert ask()["resumed"] == 4


def test_compare_lists_what_changed(server, ask, capsys):
    ask()
    Path("run").rename("good")
    in_turn(server, completion("20,10,50,50"), completion("no idea"))
    ask("--workers", "1", "--per-task", "10")
    assert main(["grounding", "compare", "good", "run"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[1][:5] == ["concept", "10", "100.00", "85.00", "-15.00"]
    assert lines[4][:5] == ["Left", "out:", "2", "of", "the"]
    assert lines[-2] == ["concept", "2", "100.00", "0.00", "1_object.png"]
