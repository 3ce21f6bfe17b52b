"""A short read in the system's Firefox, over WebDriver BiDi."""

import json
import shutil
import subprocess
import time
from itertools import count

import pytest
from websockets.sync.client import connect

from tests.pipelines.view.clinic import MASS, SHAPE, study_keys

WAIT_S = 60
# Without DNS it reaches nothing but the address that it is given.
OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0}
OFFLINE |= {"network.captive-portal-service.enabled": False, "network.connectivity-service.enabled": False}
OFFLINE |= {"network.trr.mode": 5, "dom.ipc.processPrelaunch.enabled": False, "fission.autostart": False}


class Tab:
    def __init__(self, wire):
        self._wire, self._ids = wire, count(1)
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.getTree")["contexts"][0]["context"]

    def send(self, method, **params):
        self._wire.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        reply = json.loads(self._wire.recv(WAIT_S))
        assert reply["type"] == "success", reply
        return reply["result"]

    def wait_for(self, expression):
        """Return an expression's value once it is true."""
        script = {"expression": f"JSON.stringify({expression})", "target": {"context": self.context}}
        for _ in range(WAIT_S * 5):
            result = self.send("script.evaluate", **script, awaitPromise=False)
            if value := json.loads(result.get("result", {}).get("value", "null")):
                return value
            time.sleep(0.2)
        raise TimeoutError(expression)

    def act(self, kind, *actions):
        self.send(
            "input.performActions", context=self.context, actions=[{"type": kind, "id": kind, "actions": actions}]
        )

    def drag(self, *points):
        first, *rest = ({"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in points)
        self.act("pointer", first, {"type": "pointerDown", "button": 0}, *rest, {"type": "pointerUp", "button": 0})

    def type(self, text):
        self.act("key", *({"type": kind, "value": letter} for letter in text for kind in ("keyDown", "keyUp")))


@pytest.fixture
def tab(need, tmp_path):
    need(program := shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox is not installed")
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in OFFLINE.items()))
    command = [
        program,
        "--headless",
        "--no-remote",
        "--profile",
        profile,
        "--remote-debugging-port",
        "0",
        "about:blank",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={"HOME": str(tmp_path)}) as firefox:
        try:
            address = next(line.split()[-1] for line in firefox.stderr if "BiDi listening" in line)
            with connect(f"{address}/session", proxy=None) as wire:
                yield Tab(wire)
        finally:
            firefox.terminate()


@pytest.mark.usefixtures("store_only")
def test_a_click_a_correction_and_a_verdict(tab, server):
    key = study_keys(server.link)[0]
    tab.send("browsingContext.navigate", context=tab.context, url=f"{server.link}#{key}", wait="complete")
    box = tab.wait_for("document.querySelector('#later[data-slice=\"10\"]')?.getBoundingClientRect()")
    scale = min(box["width"] / SHAPE[0], box["height"] / SHAPE[1])
    x, y = box["x"] + box["width"] / 2 + MASS[0] * scale, box["y"] + box["height"] / 2
    tab.drag((x, y))
    tab.wait_for("document.querySelector('dialog[open]')?.id")
    tab.type("Ann\ue007")
    handle = tab.wait_for("document.querySelector('#later .handle')?.getBoundingClientRect()")
    end = complex(handle["x"] + handle["width"] / 2, handle["y"] + handle["height"] / 2)
    further = end + (end - complex(x, y)) / 3
    tab.drag((end.real, end.imag), (further.real, further.imag))
    tab.wait_for("/calipers by Ann/.test(document.getElementById('where').textContent)")
    tab.wait_for("!document.getElementById('accept').disabled")
    tab.type("a")
    tab.wait_for("/Accepted/.test(document.getElementById('status').textContent)")
    tab.act("wheel", {"type": "scroll", "x": round(x), "y": round(y), "deltaX": 0, "deltaY": 120})
    tab.wait_for("document.getElementById('later').dataset.slice === '11'")

    (entry,) = server.desk.store.study(key).entries
    assert entry.finding.long_axis.value == pytest.approx(35.5, abs=1) and entry.decision == "accepted"
