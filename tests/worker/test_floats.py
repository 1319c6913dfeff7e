"""Which whole numbers become floats again."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Optional

import pytest

from evalrun.worker import floats, importing


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (float, 1, 1.0),
        (float, True, True),
        (float | None, None, None),
        (Optional[float], 1, 1.0),  # noqa: UP045
        (float | str, 1, 1.0),
        (float | int, 1, 1),
        (float | Literal[1], 1, 1),
        (int, 1, 1),
        (Any, 1, 1),
        (Annotated[float, "rate"], 1, 1.0),
        (list[float] | None, [1, 0.5], [1.0, 0.5]),
        (list[float] | list[int], [1], [1]),
        (list[float] | int, [1], [1.0]),
        (list[float] | int, 1, 1),
        (list["float"], [1], [1.0]),
        (list, [1], [1]),
        (tuple[int, float], [1, 1], [1, 1.0]),
        (tuple[float, ...], [1, 1], [1.0, 1.0]),
        (dict[str, float], {"a": 1}, {"a": 1.0}),
        (Mapping[str, Sequence[float]], {"a": [1]}, {"a": [1.0]}),
        ("dict[str, float] | None", {"a": 1}, {"a": 1.0}),
        ("float | NotImported", 1, 1.0),
        ("no type at all", 1, 1),
    ],
)
def test_an_annotation_decides(hint, given, expected):
    def function(value: hint = 0.5):
        pass

    assert repr(floats.restore(function, {"value": given})) == repr({"value": expected})


def test_a_default_decides_where_there_is_no_annotation():
    def function(bare, rate=0.5, count=2, **rest: float):
        pass

    restored = floats.restore(function, {"bare": 1, "rate": 1, "count": 1, "other": 1})
    assert repr(restored) == repr({"bare": 1, "rate": 1.0, "count": 1, "other": 1.0})


def test_a_package_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (package := tmp_path / "site-packages" / "rated_package").mkdir(parents=True)
    (info := package.parent / "rated_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: rated_package\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[inspect_ai]\nrated_package = rated_package\n")
    (package / "__init__.py").write_text(
        "from inspect_ai import Task, task\n"
        "@task(name='rated')\n"
        "def rated(rate: float): return Task(metadata={'rate': repr(rate)})\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    [(task, _)] = importing.create_tasks("rated_package/rated", {"rate": 1})
    assert task.metadata == {"rate": "1.0"}
