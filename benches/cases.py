"""Case files, and their programs as Python functions, so that every peer runs the text that fusefold runs."""

import ast
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

SMALL = "small"  # the group in which the cost of the call itself dominates
DTYPES = {
    "bool": "bool", "i8": "int8", "u8": "uint8", "i16": "int16", "u16": "uint16",
    "i32": "int32", "u32": "uint32", "i64": "int64", "u64": "uint64",
    "f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64",
}  # fmt: skip
COMPLEX = {"c64": "complex64", "c128": "complex128"}

Shape = tuple[int, ...]


class Case(TypedDict):
    group: str
    program: str
    inputs: dict[str, str]
    native: NotRequired[str]
    # Where a library has a better way to write the program. An empty text leaves that library out.
    torch: NotRequired[str]
    jax: NotRequired[str]
    numpy: NotRequired[str]


class Array(NamedTuple):
    """A random input. `formula` gives its values from `u`, uniform in [0, 1), and `t`, which rises from 0 to 1 through
    the array. An integer is that times `bound`, rounded down."""

    dtype: str
    shape: Shape
    bound: int
    formula: str


def load(path: Path) -> dict[str, Case]:
    return tomllib.loads(path.read_text())


def choose(cases: dict[str, Case], only: list[str], shrink: int) -> dict[str, Case]:
    """The cases that `only` names, alone or by group, or else all; the large ones `shrink` times smaller."""
    if unknown := set(only) - cases.keys() - {case["group"] for case in cases.values()}:
        raise ValueError(f"there is no case or group named {', '.join(sorted(unknown))}")
    for case in cases.values():
        case["program"] = case["program"].strip()
        if case["group"] != SMALL:
            case["inputs"] = shrunk(case["inputs"], shrink)
    return {name: case for name, case in cases.items() if not only or {name, case["group"]} & set(only)}


def shrunk(inputs: dict[str, str], factor: int) -> dict[str, str]:
    """Divides the first input's leading extent, wherever that is an array's leading extent or its bound."""
    old = int(re.split("[:x%~]", next(iter(inputs.values())))[1])
    new = str(max(old // factor, 1))
    return {name: re.sub(rf"(?<=[:%]){old}\b|(?<=:){old}(?=x)", new, spec) for name, spec in inputs.items()}


def parse_input(spec: str) -> Array | float:
    """`i32:4x5%7~u**2` gives Array("int32", (4, 5), 7, "u**2"). With no colon it is a number."""
    if ":" not in spec:
        return float(spec)
    spec, _, formula = spec.partition("~")
    spec, _, bound = spec.partition("%")
    dtype, shape = spec.split(":")
    return Array((DTYPES | COMPLEX)[dtype], tuple(map(int, shape.split("x"))), int(bound or 100), formula or "u")


def to_function(program: str, inputs: Iterable[str], names: dict[str, Any]) -> Callable:
    """The function of `inputs` that returns the program's outputs as a tuple."""
    module = ast.parse(program)
    lines = [ast.unparse(statement) for statement in module.body]
    if isinstance(module.body[-1], ast.Expr):
        outputs = [lines.pop()]
    else:
        stored = (node.id for node in ast.walk(module) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store)
        outputs = [name for name in dict.fromkeys(stored) if not name.startswith("_")]
    lines.append(f"return ({', '.join(outputs)},)")
    scope = dict(names)
    exec(f"def program({', '.join(inputs)}):\n    " + "\n    ".join(lines), scope)
    return scope["program"]
