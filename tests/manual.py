"""Follow a page of the manual. Bash expands its commands, which then run in this process to save the imports."""

import json
import re
import subprocess
from pathlib import Path

from medvlm_num.bundles import shipped
from pipelines.cli import main
from tests.bundle_runs import monai_bundle

ROOT = Path(__file__).parents[1]
SHORT = ["--max_epochs=1", "--epoch_length=1", "--batch_size=2", "--num_workers=0"]

# Each program prints its words. Installing and testing are left to .ci/run, and any other program is an error.
_SHELL = r"""
set -eu; PATH=
say() { printf '%s\0' "$@"; printf '\n'; }
medvlm() { if [[ $1 == bundle && $# == 2 ]]; then echo "$BUNDLES/$2"; else say medvlm "$@"; fi; }
.venv/bin/medvlm() { medvlm "$@"; }
python() { say python "$@"; }
torchrun() { say torchrun "$@"; }
dask() { say dask "$@"; }
python3() { :; }; .venv/bin/pip() { :; }; .venv/bin/pytest() { :; }
"""


def blocks(page):
    """Return the language and the code of each example on a page."""
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def steps(page, *, replace=(), variables=()):
    """Return a page's examples in order: a command as its words, and Python as text."""
    script, snippets = _SHELL, []
    for language, code in blocks(page):
        for placeholder, real in dict(replace).items():
            code = code.replace(placeholder, str(real))
        assert not re.search(r"\.example|10\.0\.0\.|/data/", code), "an address or path was not replaced"
        if language == "python":
            script += f"say snippet {len(snippets)}\n"
            snippets.append(code)
        elif language == "json":
            json.loads(code)
        elif language != "text":
            script += code
    environment = {"BUNDLES": str(shipped.HOME), **dict(variables)}
    said = subprocess.run(["/bin/bash", "-c", script], env=environment, stdout=subprocess.PIPE, text=True, check=True)
    commands = [line.split("\0")[:-1] for line in said.stdout.splitlines()]
    return [snippets[int(words[1])] if words[0] == "snippet" else words for words in commands]


def run(step, names):
    """Run one step, which must succeed. A training takes one step, unless its command says how many."""
    if isinstance(step, str):
        exec(step, names)
    elif step[0] == "medvlm":
        assert main(step[1:]) == 0, step
    else:
        words = step[step.index("monai.bundle") + 1 :]
        trains = any("train.json" in word for word in words) and "--max_epochs" not in words
        assert monai_bundle(*words, *SHORT * trains) == 0, step


def follow(page, *, names=(), **options):
    """Run all of a page's examples, and return the names that its Python has defined."""
    names = {"__name__": "__main__", **dict(names)}
    for step in steps(page, **options):
        run(step, names)
    return names
