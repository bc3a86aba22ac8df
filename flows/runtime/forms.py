"""The run forms in Prefect's UI, built from `planwave.options`. An empty field is not given."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import Field

from planwave.option_list import OPTIONS, DeclaredOption
from planwave.options import Limits, Pacing

FunctionT = TypeVar("FunctionT", bound=Callable[..., object])
# Untitled, the form would call them "int" and "None".
_TABS_OF_A_NUMBER = [{"type": "integer", "title": "A number"}, {"type": "null", "title": "As in the fleet file"}]


def form_field(title: str, description: str, **schema: Any) -> Any:
    # Prefect replaces a parameter's title with its name, but leaves the schema's extras alone.
    return Field(description=description, json_schema_extra={"title": title, **schema})


def with_form(function: FunctionT) -> FunctionT:
    """Puts the options declared for the function's name in the place of its `**form`.

    Prefect takes a flow's schema and validation from the signature.
    """
    name, signature = function.__name__, inspect.signature(function)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD]
    offered = sorted(
        (declared for declared in OPTIONS if declared.is_offered_by(name, declared.forms)),
        key=lambda d: d.option.advanced,
    )
    parameters = own + [_parameter(declared, name) for declared in offered]
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def _parameter(declared: DeclaredOption, form: str) -> inspect.Parameter:
    kind, default = _type_and_default(declared)
    tabs = {"anyOf": _TABS_OF_A_NUMBER} if declared.annotation is int else {}
    annotation = Annotated[kind, form_field(declared.option.title, _description(declared, form), **tabs)]  # type: ignore[valid-type]
    return inspect.Parameter(declared.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _type_and_default(declared: DeclaredOption) -> tuple[object, object]:
    if declared.annotation is bool:
        return bool, False
    if declared.annotation is int:
        return int | None, None
    if declared.is_repeatable:
        return tuple[str, ...], ()
    # Text is left out by leaving it empty, since an optional field gets a pair of tabs in the form.
    return str, "" if _falls_back_on_fleet_file(declared) else declared.default_text


def _description(declared: DeclaredOption, form: str) -> str:
    text = declared.option.form_help or declared.option.help
    text = text if isinstance(text, str) else text.get(form) or text["apply"]
    if declared.is_duration:
        text = f"{text.removesuffix('.')}, such as 90s or 1h30m."
    if _falls_back_on_fleet_file(declared):
        text += f" Empty: as in the fleet file{declared.default_text and ', or '}{declared.default_text}."
    return text


def _falls_back_on_fleet_file(declared: DeclaredOption) -> bool:
    return declared.group in (Limits, Pacing)
