"""Values that need no variables and no functions, as in a .tfvars file or after `-var`."""

from pydantic import JsonValue

from planwave.hcl.evaluator import Evaluator
from planwave.hcl.expressions import Expression
from planwave.hcl.syntax import Block, parse_expression, parse_file
from planwave.hcl.values import is_known, to_json


def read_assignments(text: str) -> dict[str, JsonValue]:
    """The values of a .tfvars text. Raises ValueError, whose message never quotes the text."""
    file = parse_file(text)
    if file.blocks:
        raise ValueError("it has a block, where only `name = value` may stand")
    return constants_in(file)


def constants_in(block: Block) -> dict[str, JsonValue]:
    values = {}
    for name, attribute in block.attributes.items():
        expression = attribute.expression
        try:
            values[name] = constant_value(expression)
        except ValueError as error:
            raise attribute.error(str(error)) from None
    return values


def read_value(text: str) -> JsonValue:
    """The value of one constant expression. Raises ValueError, whose message never quotes the text."""
    return constant_value(parse_expression(text))


def constant_value(expression: Expression) -> JsonValue:
    value = Evaluator().evaluate(expression)
    if not is_known(value):
        raise ValueError("not a constant value")
    return to_json(value)
