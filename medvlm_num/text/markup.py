"""Take bold marks, tags and odd line ends out of a report, keeping every offset."""

from __future__ import annotations

import html
import re

BULLET = "•"

_MARKUP = re.compile(
    r"(?=[<&~\\\r\v\f\x85\u2028\u2029])(?:(?P<space>\r(?=\n)|\\r(?=\\n)|</?(?:b|i|u|em|strong|span|font|sup|ul|ol)\b[^<>\n]{0,200}>)"
    r"|(?P<line>[\r\v\f\x85\u2028\u2029]|~(?=~|(?-i:[A-Z]))|\\n|\\\.br\\|</?(?:br|p|div|li|h[1-6])\b[^<>\n]{0,200}>)"
    r"|(?P<entity>&(?:[a-z]{2,6}|#\d{2,5});))",
    re.IGNORECASE,
)
_BULLETS = re.compile(r"(?m)^([ \t]{0,40}+)(?:[-–—+o](?=[ \t])|[-–—](?=[^\W\d])|\*(?!\*)|[·▪■◦●○‣\uf0b7])")
# One star between two numbers means "by".
_EMPHASIS = re.compile(r"(?i)((?:\d|[mc]m) ?\* ?(?=\.?\d))|[*_`]+")
_PLAIN = str.maketrans("\u00a0\u200b\u2060\ufeff：（）；", "    :();")


def without_markup(text: str) -> str:
    """Return `text` with spaces for its markup, one kind of line end and one kind of bullet, at the same length."""
    text = _MARKUP.sub(_replacement, text).translate(_PLAIN)
    text = _BULLETS.sub(rf"\1{BULLET}", text)
    if "*" in text or "_" in text or "`" in text:
        text = _EMPHASIS.sub(lambda match: match[1] or " " * len(match[0]), text)
    return text


def _replacement(match: re.Match[str]) -> str:
    kept = html.unescape(match[0]) if match["entity"] else "\n" if match["line"] else ""
    return kept.rjust(len(match[0]))
