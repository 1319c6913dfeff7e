"""docs/troubleshooting.md and the source name the same reasons."""

import ast
import re

from evalrun.api.sandbox import FOREIGN_POLICY, POLICY_CHANGED, SandboxPhase
from evalrun.api.status import Phase
from evalrun.controller import diagnose
from evalrun.recorder import proof
from tests.documents import ROOT, tables

SOURCE = ROOT / "operator" / "evalrun"
WORD = re.compile(r"[A-Z]+[a-z][A-Za-z]*")
NODES = [
    node
    for package in ("cli", "controller", "recorder", "worker")
    for file in (SOURCE / package).rglob("*.py")
    for node in ast.walk(ast.parse(file.read_text()))
]
NOT_LITERAL = {
    Phase.SUCCEEDED,
    FOREIGN_POLICY,
    POLICY_CHANGED,
    proof.NOT_ENFORCED,
    proof.INCOMPLETE,
    *(f"Sandbox{phase}" for phase in (SandboxPhase.FAULTED, SandboxPhase.REFUSED)),
    *diagnose._DISRUPTIONS.values(),
    *diagnose._KUBELET_ENDINGS.values(),
    *diagnose._MISSING,
}


def reason_positions():
    """For each function or class that takes a reason, which positional argument that is."""
    for node in NODES:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                names = [each.arg for each in node.args.args]
            case ast.ClassDef():
                constructors = (each for each in node.body if getattr(each, "name", None) == "__init__")
                names = [argument.arg for each in constructors for argument in each.args.args]
                names += [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
            case _:
                continue
        if "reason" in names:
            yield node.name, [name for name in names if name != "self"].index("reason")


def reason_expressions():
    positions = set(reason_positions())
    for node in NODES:
        match node:
            case ast.keyword("reason", value) | ast.Assign([ast.Name("reason")], value):
                yield value
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments):
                yield from (each for index, each in enumerate(arguments) if (name, index) in positions)
            case ast.Dict(keys, values):
                yield from (
                    value for key, value in zip(keys, values, strict=True) if getattr(key, "value", 0) == "reason"
                )
            case ast.Constant(str(query)):
                yield from map(ast.Constant, re.findall(r"\breason = '(\w+)'", query))


def words(node):
    """What an expression can give, and not what it only tests for."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and WORD.fullmatch(node.value):
        yield node.value
    elif isinstance(node, ast.IfExp):
        yield from (*words(node.body), *words(node.orelse))
    elif not isinstance(node, ast.JoinedStr):
        yield from (word for child in ast.iter_child_nodes(node) for word in words(child))


IN_SOURCE = NOT_LITERAL | {word for expression in reason_expressions() for word in words(expression)}
DOCUMENTED = {reason for row in tables("docs/troubleshooting.md") for reason in re.findall(r"`(\w+)`", row["Reason"])}


def test_every_reason_in_the_source_is_explained():
    assert sorted(IN_SOURCE - DOCUMENTED) == []


def test_every_reason_that_is_explained_is_in_the_source():
    """The recorder puts `Worker` before the reason for which a worker was lost."""
    assert sorted(DOCUMENTED - IN_SOURCE - {f"Worker{reason}" for reason in IN_SOURCE}) == []
