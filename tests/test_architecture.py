import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "dicom_tools": {"medvlm_num", "pipelines", "torch", "monai", "transformers", "peft", "benchmarks", "tests"},
    "medvlm_num": {"pipelines", "benchmarks", "tests"},
    "pipelines": {"benchmarks", "tests"},
}


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_point_down(package):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    for config in (ROOT / package).rglob("configs/*.json"):
        imported |= set(re.findall(r'(?:"_target_": "|\$from |\$import )(\w+)', config.read_text()))
    assert "numpy" in imported and not imported & FORBIDDEN[package]


def test_help_imports_no_torch_and_measuring_neither_monai_nor_peft():
    script = """
import contextlib, sys
from pipelines.cli.main import COMMANDS, main
for command in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert not {"torch", "numpy"} & set(sys.modules)
import numpy as np
from dicom_tools import Volume
from medvlm_num import Measurer
Measurer().measure(Volume(np.zeros((9, 9, 1)), np.eye(4)), voxel=(4, 4, 0))
others = {"monai", "peft", "transformers", "medvlm_num.positions", "medvlm_num.model.codecs.digits"}
assert not others & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
