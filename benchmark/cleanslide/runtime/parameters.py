"""Works out from a detector's source which parameters its methods cannot depend on, so that keys can leave them out.

A parameter is unused if the constructor only checks it and stores it, and the methods never reach that attribute.
Whatever this cannot follow, such as a base class or `self` being passed on, counts as a use.
"""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence

_PURE_CALLS = {"abs", "bool", "float", "int", "isinstance", "len", "list", "max", "min", "Path", "str", "tuple"}
_REFLECTION = {"locals", "exec", "super", "inspect", "_getframe", "currentframe", "__dict__", "__self__"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Opaque(Exception):
    """The code could reach any attribute."""


def unused_parameters(source: bytes, methods: Collection[str]) -> set[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            functions = _methods_of_detector(ast.parse(source))
        (constructor,) = functions.pop("__init__")
        this, *parameters = (each.arg for each in (*constructor.args.args, *constructor.args.kwonlyargs))
        stored, other = _split_constructor(constructor, this, functions)
        reached, waiting = set[str](), {*methods, *_attributes(other, this)}
        while waiting:
            reached.add(name := waiting.pop())
            for function in functions.get(name, ()):
                first = (*function.args.posonlyargs, *function.args.args)[0].arg
                waiting |= _attributes(function.body, first) - reached
    except (_Opaque, SyntaxError, ValueError, LookupError, RecursionError):
        return set()
    return set(parameters) - _names(other).union(*(stored[name] for name in reached))


def _methods_of_detector(module: ast.Module) -> dict[str, list[_Function]]:
    (found,) = (node for node in ast.walk(module) if isinstance(node, ast.ClassDef) and node.name == "Detector")
    if found.bases or found.keywords or found.decorator_list or "Detector" in _names([module]):
        raise _Opaque
    functions: dict[str, list[_Function]] = {}
    for node in found.body:
        if isinstance(node, _Function) and (node.name == "__init__" or not node.name.endswith("__")):
            functions.setdefault(node.name, []).append(node)
        elif not isinstance(getattr(node, "value", node), ast.Constant | None):
            raise _Opaque
    if any(each.decorator_list or each.args.posonlyargs for each in functions["__init__"]):
        raise _Opaque
    return functions


def _split_constructor(
    constructor: _Function, this: str, methods: Collection[str]
) -> tuple[dict[str, set[str]], list[ast.stmt]]:
    """Returns the names that each attribute is set from, and the statements that do more than store or check."""
    stored: dict[str, set[str]] = defaultdict(set)
    other = []
    for node in constructor.body:
        match node:
            case ast.If(test=test, body=[ast.Raise()], orelse=[]) if _is_pure(test, this):
                continue
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                pairs = [*zip(targets, values, strict=True)]
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
                pairs = [(target, value)]
            case _:
                pairs = []
        names = [re.fullmatch(rf"{this}\.(\w+)", ast.unparse(target)) for target, _ in pairs]
        plain = [(name[1], value) for name, (_, value) in zip(names, pairs, strict=True) if name]
        if pairs and len(plain) == len(pairs) and all(n not in methods and _is_pure(x, this) for n, x in plain):
            for name, value in plain:
                stored[name] |= _names([value])
        else:
            other.append(node)
    return stored, other


def _is_pure(expression: ast.expr, this: str) -> bool:
    return this not in _names([expression]) and not any(
        isinstance(node, ast.NamedExpr) or (isinstance(node, ast.Call) and ast.unparse(node.func) not in _PURE_CALLS)
        for node in ast.walk(expression)
    )


def _names(nodes: Sequence[ast.AST]) -> set[str]:
    return {node.id for each in nodes for node in ast.walk(each) if isinstance(node, ast.Name)}


def _attributes(statements: Sequence[ast.stmt], this: str) -> set[str]:
    """Returns the attributes of `this` that the statements may read."""
    found, uses = list[str](), 0
    for node in (node for each in statements for node in ast.walk(each)):
        # `x.eval()` is PyTorch's, and not the built-in.
        if getattr(node, "id", None) in {"eval", *_REFLECTION} or getattr(node, "attr", None) in _REFLECTION:
            raise _Opaque
        if isinstance(node, ast.Name):
            uses += node.id == this
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == this:
            found.append(node.attr)
        elif isinstance(node, ast.Expr) and re.fullmatch(rf"vars\({this}\)\.pop\('\w+', None\)", ast.unparse(node)):
            found.append("")  # It forgets a cached property without reading it.
        elif isinstance(node, ast.Call):
            if (text := ast.unparse(node)) == "vars()":
                raise _Opaque
            by_name = re.match(rf"(?:get|has)attr\({this}, '(\w+)'[,)]", text)
            if by_name and isinstance(node.func, ast.Name):
                found.append(by_name[1])
    if uses > len(found):
        raise _Opaque
    return set(found)
