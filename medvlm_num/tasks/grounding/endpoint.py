"""A VLM behind an OpenAI-compatible endpoint, asked as MedSG-Bench's own script asks."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import urllib3
from urllib3.exceptions import HTTPError, LocationParseError, MaxRetryError, NewConnectionError, SSLError

from dicom_tools import InputError
from medvlm_num.tasks.grounding.questions import Question

KEY_VARIABLE = "MEDVLM_ENDPOINT_KEY"
# Quoted from the benchmark's script (Yue et al. 2025), slip in the closing tag included: other words give other scores.
INSTRUCTION = (
    "Format: <|box_start|>(x1,y1),(x2,y2)<|box_start|>. Strictly follow this format. Output only the coordinates. "
    "No additional text or explanation."
)
SETTINGS = {"max_tokens": 128, "temperature": 0}
MAX_RETRIES, MAX_WORKERS, MAX_TIMEOUT_S, MAX_PAUSE_S = 10, 256, 3600, 60
MAX_MESSAGE_CHARACTERS = 300
# A shorter key, such as vLLM's "EMPTY" or "1234", may stand in an answer by chance, where hiding it would change a box.
SHORTEST_SECRET = 8

_BUSY = frozenset({408, 409, 429, *range(500, 600)})
_ABOUT_THE_QUESTION = (400, 413, 422)
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_SENT_AS_STORED = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg"}
_QUOTED_BOX = re.compile(r"\((\d{1,9}),(\d{1,9})\),\((\d{1,9}),(\d{1,9})\)")


class Refused(InputError):
    """The server will not take this question, though it may take others."""


class Unavailable(InputError):
    """The server gave no usable reply, even after the retries."""


@dataclass(frozen=True)
class Completion:
    """What the model said.

    Attributes:
        cut_short: Whether it ran into the limit on tokens.
        sizes: The width and height of each image that it was shown.
    """

    text: str
    cut_short: bool
    sizes: list[list[int]]


class Endpoint:
    """One model on one server. The API key, if it needs one, is read from MEDVLM_ENDPOINT_KEY.

    Args:
        url: The API's base, such as http://localhost:8000/v1.
        model: The model's name there; by default the server's only model.
        rescale: The model's boxes run from 0 to 1000, so those quoted in questions are converted too.
        instruction: What follows each question.
        settings: Fields of the request to add or replace. A value of None removes one.
        retries: Further tries after a lost connection, a timeout or a busy server.
        workers: How many questions may be asked at once.
    """

    def __init__(
        self,
        url: str,
        model: str | None = None,
        *,
        rescale: bool = False,
        instruction: str = INSTRUCTION,
        settings: Mapping[str, Any] | None = None,
        retries: int = 4,
        timeout_s: float = 120,
        workers: int = 8,
    ) -> None:
        for name, value, least, most in (
            ("retries", retries, 0, MAX_RETRIES),
            ("workers", workers, 1, MAX_WORKERS),
            ("the timeout", timeout_s, 0.01, MAX_TIMEOUT_S),
        ):
            if not least <= value <= most:
                raise InputError(f"{name} must be from {least} to {most}, not {value}")
        if fixed := {"model", "messages", "stream"} & set(settings or ()):
            raise InputError(f"the request's `{min(fixed)}` cannot be changed by a setting")
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise InputError(f"{KEY_VARIABLE} must hold the key alone, in ASCII and without spaces")
        self._url = _base(url, keyed=bool(self._key))
        self.rescale, self.instruction, self.workers = rescale, instruction, workers
        self.settings = {name: value for name, value in (SETTINGS | dict(settings or {})).items() if value is not None}
        self._pool = urllib3.PoolManager(
            maxsize=workers,
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            timeout=timeout_s,
            retries=urllib3.Retry(
                retries,
                other=0,
                allowed_methods=None,
                status_forcelist=_BUSY,
                raise_on_status=False,
                backoff_factor=1,
                backoff_jitter=0.5,
                backoff_max=MAX_PAUSE_S,
                retry_after_max=MAX_PAUSE_S,
            ),
        )
        self.model = model or self._only_model()

    @property
    def identity(self) -> str:
        """All that an answer depends on besides its question. Two servers may give one name to different weights."""
        return json.dumps([self._url, self.model, self.rescale, self.instruction, self.settings], sort_keys=True)

    def ask(self, question: Question) -> Completion:
        """Send the images, and then the question with the instruction joined on. Threads may call this at once."""
        pictures, text = question.pictures(), question.text
        sizes = [list(picture.shape[1::-1]) for picture in pictures]
        if self.rescale:
            text = _QUOTED_BOX.sub(lambda box: _thousandths(box, sizes[0]), text)
        urls = [_data_url(path.read_bytes(), picture) for path, picture in zip(question.images, pictures, strict=True)]
        content: list[dict[str, Any]] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        content.append({"type": "text", "text": text + self.instruction})
        request = {"model": self.model, "messages": [{"role": "user", "content": content}], **self.settings}
        match self._call("POST", "chat/completions", json.dumps(request).encode()):
            case {"choices": [{"message": dict(message)} as choice, *_]}:
                said = message.get("content") or ""
                if isinstance(said, list):
                    said = "".join(str(part.get("text", "")) for part in said if isinstance(part, dict))
                said = self._hidden(str(said)) if len(self._key) >= SHORTEST_SECRET else str(said)
                return Completion(said, choice.get("finish_reason") == "length", sizes)
        raise Unavailable("the server's reply is not a chat completion")

    def _only_model(self) -> str:
        match self._call("GET", "models"):
            case {"data": [{"id": str(name)}]}:
                return name
        raise InputError("the server does not list exactly one model: name the one to ask")

    def _call(self, method: str, path: str, body: bytes | None = None) -> Any:
        try:
            # The key and the images go to this address alone: by no redirect, and through no proxy.
            response = self._pool.request(method, f"{self._url}/{path}", body=body, redirect=False)
        except HTTPError as error:
            raise _failure(error.reason if isinstance(error, MaxRetryError) else error) from None
        try:
            reply = response.json()
        except (ValueError, RecursionError):
            reply = None
        if (status := response.status) == 200:
            return reply
        if status in (401, 403):  # The reply may quote part of the key.
            raise InputError(f"the server refused access (HTTP {status}): set {KEY_VARIABLE} to a key that it accepts")
        words = f"the server answered HTTP {status}{self._reason(reply)}"
        if status in _BUSY:
            raise Unavailable(words)
        if status in _ABOUT_THE_QUESTION:
            raise Refused(words)
        raise InputError(f"{words}: check the model's name, and the address, which usually ends in /v1")

    def _reason(self, reply: Any) -> str:
        match reply:
            case {"error": {"message": str(said)}} | {"error": str(said)} | {"message": str(said)}:
                # A server may quote the request back, with its key and its images.
                said = re.sub(r"base64,[\w+/=]+", "...", self._hidden(said))[:MAX_MESSAGE_CHARACTERS]
                return f" ({''.join(character if character.isprintable() else ' ' for character in said)})"
        return ""

    def _hidden(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def _base(url: str, *, keyed: bool) -> str:
    """Check an address. No message repeats it, since it may hold a secret."""
    try:
        parts = urllib3.util.parse_url(url.strip())
    except LocationParseError:
        parts = urllib3.util.Url()
    if parts.scheme not in ("http", "https") or not parts.host:
        raise InputError("an endpoint's address looks like http://localhost:8000/v1")
    if parts.auth or parts.query or parts.fragment:
        raise InputError(f"an endpoint's address takes no login or query: put the key in {KEY_VARIABLE}")
    if keyed and parts.scheme == "http" and parts.host not in _LOOPBACK:
        raise InputError("the key would cross the network in the clear: use https://, or a tunnel to localhost")
    return parts.url.rstrip("/").removesuffix("/chat/completions")


def _failure(error: Exception | None) -> InputError:
    """Word a failed request without the library's message, which may quote what the server sent."""
    if isinstance(error, SSLError):
        return InputError("no trusted TLS connection: check https://, or name your authority in SSL_CERT_FILE")
    if isinstance(error, NewConnectionError):
        return Unavailable("the server cannot be reached")
    if isinstance(error, urllib3.exceptions.TimeoutError):
        return Unavailable("the server did not answer within the timeout")
    return Unavailable("the server's reply was broken off or garbled")


def _thousandths(box: re.Match[str], size: list[int]) -> str:
    return "({},{}),({},{})".format(*(round(int(edge) / size[n % 2] * 1000) for n, edge in enumerate(box.groups())))


def _data_url(data: bytes, picture: np.ndarray) -> str:
    kind = next((kind for start, kind in _SENT_AS_STORED.items() if data.startswith(start)), None)
    if kind is None:
        kind, data = "png", cv2.imencode(".png", np.atleast_3d(picture)[..., ::-1])[1].tobytes()
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
