"""Write docs/api.md from the docstrings. Run it as `python docs/make_api.py`, with the package installed."""

from __future__ import annotations

import ast
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
WIDTH = 100

# For each section, the modules that users import from, and their names. `Class(a,b)` lists the members to show, where
# not all are meant for users. Only a change of a public import path needs a change here.
SECTIONS = {
    "Measuring": {
        "medvlm_num": "Measurer(measure,measure_many,ask,survey,abilities,model_name,model_hash)",
        "dicom_tools": "Finding(measurements,mask,has) Measurement Answer Objection Box Outline(contains,mask,slice) "
        "Reported Change InputError",
    },
    "Scans": {
        "dicom_tools": "read_volume read_volumes Volume Series SourceImage",
        "dicom_tools.discovery": "find_studies index_studies StudyEntry",
        "dicom_tools.study": "Study",
        "dicom_tools.ct_writer": "write_ct_series",
        "pipelines.phantoms": "make_phantom Lesion",
    },
    "Annotations": {
        "dicom_tools.annotations": "read_seg read_rtstruct Region read_sr_groups MeasurementGroup SrMeasurement "
        "read_sr_text WrongVolume",
    },
    "Organs": {"medvlm_num.tasks.organs": "map_anatomy reference_anatomy"},
    "Reports": {"medvlm_num": "find_measurements", "medvlm_num.text": "Mention split_numbers join_numbers"},
    "Batches and their results": {
        "pipelines.batch": "run_batch Model() BatchSummary",
        "pipelines.results": "read_results StudyResult(lesions) Entry(answer,measurements,decision,needs_review)",
    },
    "MONAI": {
        "medvlm_num.bundles": "bundle_path",
        "medvlm_num.bundles.workflow": "Workflow",
        "medvlm_num.transforms": "LoadCTd LoadReportd Measured MakeViewd BuildPromptd as_tensor as_volume",
        "medvlm_num.reader": "CTReader()",
        "medvlm_num.metrics": "MeasurementMetric BoxIoUMetric",
    },
    "Training and evaluation": {
        "medvlm_num.records": "read_records Record",
        "medvlm_num.settings": "Settings",
        "medvlm_num.evaluation": "evaluate_records Case summarise Summary estimates Estimate write_report",
    },
    "RNED and MODIX": {
        "medvlm_num": "apply_rned load_rned apply_modix",
        "medvlm_num.rned": "Rned(collate,forward,answer,save) RnedReply Number",
        "medvlm_num.stock_modix": "AppliedModix",
    },
    "Positions": {"medvlm_num.positions": "audit Audit Position FreezePositions()"},
    "Grounding": {
        "medvlm_num.tasks.grounding": "read_questions read_answers",
        "medvlm_num.tasks.grounding.endpoint": "Endpoint()",
        "medvlm_num.tasks.grounding.endpoint_run": "run_endpoint",
        "medvlm_num.tasks.grounding.comparison": "compare",
    },
}


def page() -> str:
    """Return the text of the page."""
    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in SECTIONS)
    parts = ["# Python API", "<!-- Made from the docstrings by docs/make_api.py. Do not edit it here. -->", contents]
    for title, modules in SECTIONS.items():
        parts.append(f"## {title}")
        for module, names in modules.items():
            for name, listed, members in re.findall(r"(\w+)(\((.*?)\))?", names):
                parts += _entry(module, name, members.split(",") if listed else None)
    return "\n\n".join(parts) + "\n"


def _entry(module: str, name: str, members: list[str] | None) -> Iterator[str]:
    source = textwrap.dedent(inspect.getsource(pkgutil.resolve_name(f"{module}:{name}")))
    (node,) = ast.parse(source).body
    assert isinstance(node, ast.ClassDef | ast.FunctionDef)
    yield f"### {name}"
    yield f"```py\nfrom {module} import {name}\n\n{_signature(node, name)}\n```"
    yield from _markdown(node)
    methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
    if isinstance(node, ast.ClassDef):
        for member in filter(None, [each for each in methods if each[0] != "_"] if members is None else members):
            heading = _signature(methods[member], f"{name}.{member}")
            text = list(_markdown(methods[member]))
            if len(text) > 1 or "\n" in heading:
                yield from (f"#### {name}.{member}", f"```py\n{heading}\n```", *text)
            else:
                yield f"**`{heading}`**<br>\n{text[0]}"


def _signature(node: ast.ClassDef | ast.FunctionDef, name: str) -> str:
    """Return a signature as the source has it, so that it is the same under any release of any library."""
    if isinstance(node, ast.ClassDef):
        for each in node.body:
            if isinstance(each, ast.FunctionDef) and each.name == "__init__":
                return _signature(each, name).removesuffix(" -> None")
        fields = [_field(each) for each in node.body if isinstance(each, ast.AnnAssign)]
        if fields := [field for field in fields if field[0] != "_" and node.decorator_list]:
            return _call(name, fields, "")
        bases = [base for base in map(ast.unparse, node.bases) if base[0] != "_"]
        return f"class {name}({', '.join(bases)})" if bases else f"{name}()"
    returns = ast.unparse(node.returns) if node.returns else "None"
    if any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list):
        return f"{name}: {returns}"
    own = node.args
    arguments = _arguments(own.args, [None] * (len(own.args) - len(own.defaults)) + own.defaults)
    if own.vararg or own.kwonlyargs:
        arguments += [f"*{ast.unparse(own.vararg) if own.vararg else ''}", *_arguments(own.kwonlyargs, own.kw_defaults)]
    if own.kwarg:
        arguments.append(f"**{ast.unparse(own.kwarg)}")
    return _call(name, [each for each in arguments if each not in ("self", "cls")], f" -> {returns}")


def _field(node: ast.AnnAssign) -> str:
    """Return a dataclass's field with its plain default, where the source has a call of `field`."""
    if isinstance(call := node.value, ast.Call) and ast.unparse(call.func) == "field":
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        node.value = ast.Constant(...) if "default_factory" in given else given.get("default")
    return ast.unparse(node)


def _arguments(names: list[ast.arg], defaults: list[ast.expr | None]) -> list[str]:
    pairs = zip(names, defaults, strict=True)
    return [ast.unparse(name) + (f" = {ast.unparse(default)}" if default else "") for name, default in pairs]


def _call(name: str, arguments: list[str], returns: str) -> str:
    if len(line := f"{name}({', '.join(arguments)}){returns}") <= WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {argument}," for argument in arguments), f"){returns}"])


def _markdown(node: ast.ClassDef | ast.FunctionDef) -> Iterator[str]:
    """Yield the paragraphs of a docstring in Google's style."""
    if not (docstring := ast.get_docstring(node)):
        raise ValueError(f"{node.name} is public, and has no docstring")
    for paragraph in docstring.split("\n\n"):
        title, _, body = paragraph.partition(":\n")
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif title in ("Args", "Attributes", "Raises"):
            items = re.sub(r"\n +", " ", textwrap.dedent(body)).splitlines()
            for n, (names, _, text) in enumerate(item.partition(": ") for item in items):
                names = ", ".join(f"`{name}`" for name in names.split(", "))
                items[n] = f"Raises {names}: {text}" if title == "Raises" else f"- {names}: {text}"
            yield ("\n\n" if title == "Raises" else "\n").join(items)
        elif title == "Returns":
            yield f"Returns: {' '.join(body.split())}"
        else:
            yield paragraph


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
