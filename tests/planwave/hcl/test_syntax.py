"""Awkward forms, each of which the real engine accepts and evaluates."""

import json
import subprocess
from base64 import b64decode

import pytest

from planwave.hcl.literals import read_assignments, read_value
from planwave.modules.config_file import read_definitions
from planwave.modules.module_reader import parse

CONSTANTS = [
    *("5 -1", "5-1", "5 - -1", "5 - - -1", "- -1", "--1", "!!true", "! /* - */ !false", "2*-3", "-2 + 3", "-7 % 3"),
    *("1e3", "1E+3", "1.5e-2", "1.e2", "007", "0.1 + 0.2", "12345678901234567890123", "10 - 2 - 3", "8 / 2 / 2"),
    *("1 + 2 * 3 > 6 == true", "true || false && false", "1 + [1, 2][1] * {a = 3}.a", "-[1][0]", "1 != 2", "1<2"),
    *("true ? 1 : false ? 2 : 3", "false ? 1 : true ? 2 : 3", "true ? false ? 1 : 2 : 3", 'true ? 1 : "a"'),
    *("(true\n?\n1\n:\n2)", "(1\n-\n2)", "[1\n- 2]", "[\n1, # one\n2, // two\n/* 3, */\n]", "/* a\nb */ 1"),
    "{ for k, v in { a = 1 } : k\n=> v }",
    '{\n# note\nfor k in ["a", "a"]\n:\n(k)\n=>\n[k]\n...\nif\n(true)\n}',
    '[for x in ["k"] : {\na = x\n(x) = 2\n-1 = 3\n}]',
    *("{ a = 1, for = 2, if = 3, in = 4 }", "{\na = 1\nif = 2\nfor = 3\nin = 4\nelse = 5\n}", "{ format = 1 }"),
    *("{ true = 1, null = 2, 3 = 4 }", '{ "a" : 1, b : 2, }', "{ a-b = 1, a--b = 2, c- = 3 }", "{ null = 1 }.null"),
    *("{ größe = 1, 名前 = 2 }.名前", "[for é in [1] : é]", "[for in in [1] : in]", "[for if in [true] : if if if]"),
    *("[[1, 2]].0[1]", "[{ a = [1] }][*].a[0]", "[{ a = [1] }].*.a[0]", "[{ a = 1 }][ * ].a", "[{ a = 1 }] . * . a"),
    *("[{ a = [{ b = 1 }] }][*].a[*].b", "null[*]", "({ a = 1 }\n.a)", "[[1]\n[0]]", "{\n}", "[]"),
    *('""', '"  "', '" a "', '"# a // b /* c"', '"${1} # a"', r'"\"\\\n\t\u00e9\U0001F600"', r'"\\${1}"', '"e\u0301"'),
    *('"$${a} %%{b} $ % $$ %%"', '"$$${a}"', '"a$"', '"${\n1\n}"', '"a${ # note\n1 /* } */ }"', '"${[1]}"'),
    *('"${"${"a"}b"}c"', '"${{ a = "}" }.a}"', '"a  ${~ 1 ~}  b"', '" ${1} ${2} "', '"${1}${2}"', '"<<E"'),
    *('"%{ if true }a%{ else }b%{ endif }"', '"%{if false}%{else}%{endif}"', '"%{ if true }${1}%{ endif }"'),
    *('"%{ for i, x in [5, 6] ~} ${i}=${x} %{~ endfor }"', '"%{\nfor x in [1]\n}%{ if x > 0 } y %{ endif }%{endfor}"'),
    *("<<E\nE", "<<E\n\nE", '<<E\n "a" \\n # b\nE x\nEE\n  E', "<<É-1\na\nÉ-1", "<<E\r\na\r\nE\r", "<<E\n${1}E\nE"),
    *("<<-E\n    a\n\n      b ${1}\n    E", "<<-E\n  a\n${1}\n  E", "<<-E\n\ta\n\t\tb\n\tE", "<<E\n$${a} $\n%\nE"),
    "<<-E\n  %{ for x in [1, 2] ~}\n  - ${x}\n  %{ endfor ~}\n  E",
    "<<-E\n  a\n  %{~ if true ~}\n\n  b\n  %{~ endif ~}\n  E",
    *("<<A\n${<<B\nb\nB\n}a\nA", "[<<A\na\nA\n, <<B\nb\nB\n]", "{\na = <<A\na\nA\n(1) = 2\n}", '"a${<<B\nb\nB\n}"'),
]
FILES = [
    *("", "# only a comment", "/**/", "locals {}", "locals { a = 1 }", "locals { a = {\nb = 1\n} }", "locals {\n}#"),
    *("\ufefflocals {}", "locals {\r\n  a = 1 # note\r\n}\r\n", "variable v {}", 'variable"größe"{}', "locals/**/{}"),
    *('locals { a = core::upper("a") }', 'locals { a = provider::aws::arn_parse("a") }', "locals { a = a :: b (1) }"),
    *("locals { a = max([1]...) }", "locals { a = max(\n1,\n) }", "locals { a = true ?f():g() }", "locals { for = 1 }"),
    *("locals {\nnull = 1\ntrue = 2\nif = a.for.in\n}", "locals { a = [fortune, format(1), trueish, nullable] }"),
    *("locals { a = a.*.b.0.c[1] }", 'resource "a" "b" {\n  dynamic "c" {\n    content { d = c.value }\n  }\n}'),
]
BROKEN = [
    *('a = "hunter2', 'a = "hunter2\\q"', "a = <<E\nhunter2", "a = [hunter2", "a = hunter2 }", 'a = "${hunter2"'),
    *("a = hunter2 b = 2", "a = hunter2 +", "a = \u201chunter2\u201d", "a = 'hunter2'", "/* hunter2", "a = hunter2;"),
    *('a = "%{ if hunter2 }"', "hunter2", "ok = hunter2", "a = [hunter2 1]", 'variable "hunter2" "b" {}', "a = \0"),
]


def test_constants_have_the_engines_values(tofu, tmp_path):
    text = "".join(f"v{number} = {form}\n" for number, form in enumerate(CONSTANTS))
    names = [f"v{number}" for number in range(len(CONSTANTS))]
    (tmp_path / "terraform.tfvars").write_bytes(text.encode())
    (tmp_path / "main.tf").write_text("".join(f'variable "{name}" {{}}\n' for name in names))
    question = f"base64encode(jsonencode([{', '.join(f'var.{name}' for name in names)}]))"
    answer = subprocess.run(
        [tofu, "console", "-no-color"], cwd=tmp_path, input=question, text=True, capture_output=True
    )
    assert answer.returncode == 0 and not answer.stderr, answer.stderr
    expected = dict(zip(CONSTANTS, map(spelled, json.loads(b64decode(answer.stdout))), strict=True))
    assert {form: spelled(read_value(form)) for form in CONSTANTS} == expected
    assert dict(zip(CONSTANTS, map(spelled, read_assignments(text).values()), strict=True)) == expected


def spelled(value):
    return json.dumps(value, sort_keys=True)


def test_files_that_the_engine_accepts_are_read(tofu, tmp_path):
    for number, text in enumerate(FILES):
        (tmp_path / f"{number}.tf").write_bytes(text.encode())
    subprocess.run([tofu, "fmt", "-write=false", "-list=false"], cwd=tmp_path, check=True)
    module = parse(tmp_path)
    assert module.problems == () and set(module.variables) == {"v", "größe"}
    assert read_definitions(tmp_path).is_complete


@pytest.mark.parametrize("text", BROKEN)
def test_a_broken_text_is_refused_with_its_line_and_not_quoted(text, tmp_path):
    (tmp_path / "main.tf").write_text(f"ok = 1\n{text}")
    (problem,) = parse(tmp_path).problems
    assert problem.endswith("at line 2") and "hunter2" not in problem


@pytest.mark.parametrize("text", ["", "hunter2", 'upper("hunter2")', "1\n2", "1)\nb = (2", "1) + (2", "[][0]", "0x1"])
def test_what_is_not_one_constant_is_refused(text):
    with pytest.raises(ValueError, match=r"^(syntax not understood at line \d|not a constant value)$"):
        read_value(text)


@pytest.mark.parametrize("text", ["a {}", "a = var.b", "a = " + "[" * 5000 + "]" * 5000, "a = " + '"${' * 5000])
def test_what_is_no_var_file_is_refused(text):
    with pytest.raises(ValueError, match=r"a block|not a constant value at line 1|nested too deeply"):
        read_assignments(text)
