"""The API server stores 1.0 as 1. A function's signature tells which of its arguments were floats."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from types import UnionType
from typing import Annotated, Any, ForwardRef, Literal, Union, get_args, get_origin


def restore(function: Callable[..., object], arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    rest = next((each for each in parameters.values() if each.kind is each.VAR_KEYWORD), None)
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    restored = dict(arguments)
    for name, value in arguments.items():
        if parameter := parameters.get(name, rest):
            hint = type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation
            restored[name] = _restore(value, [hint], scope)
    return restored


def _restore(value: Any, hints: Iterable[Any], scope: dict[str, Any]) -> Any:
    options = [option for hint in hints for option in _options(hint, scope)]
    if Any in options or object in options:
        return value
    if type(value) is int:
        return float(value) if float in options and int not in options else value
    if isinstance(value, list):
        return [_restore(item, _inside(options, value, index), scope) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: _restore(item, _inside(options, value, key), scope) for key, item in value.items()}
    return value


def _options(hint: Any, scope: dict[str, Any]) -> list[Any]:
    """The types that a hint allows."""
    if isinstance(hint, str | ForwardRef):
        return _options(_evaluate(hint if isinstance(hint, str) else hint.__forward_arg__, scope), scope)
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return [option for each in arguments for option in _options(each, scope)]
    if origin is Literal:
        return list(map(type, arguments))
    return _options(arguments[0], scope) if origin is Annotated else [hint]


def _inside(options: list[Any], container: object, key: int | str) -> Iterable[Any]:
    """What each of the options that fit a container allows at one place in it."""
    for option in options:
        kind, arguments = get_origin(option) or option, get_args(option) or (Any,)
        if not isinstance(kind, type) or not issubclass(kind, Iterable) or kind in (str, bytes):
            continue
        if issubclass(kind, Mapping) != isinstance(container, dict):
            continue
        if kind is tuple and ... not in arguments:
            yield dict[object, Any](enumerate(arguments)).get(key, Any)
        else:
            yield arguments[-1] if isinstance(container, dict) else arguments[0]


def _evaluate(annotation: str, scope: dict[str, Any]) -> Any:
    """A name that only a type checker imports stands for some type that is no number."""
    unknown: dict[str, Any] = {}
    while True:
        try:
            return eval(annotation, scope, unknown)
        except NameError as error:
            if not error.name or error.name in unknown:
                return Any
            unknown[error.name] = getattr(typing, error.name, type(error.name, (), {}))
        except Exception:
            return Any
