"""Secrets in the spellings that the real engines give them."""

import json
import random
import string
import subprocess

import pytest

from planwave.secrets.redaction import Redactor
from tests.support.marks import first_then_extended

SECRETS = [
    "Zq7&Xw<9>Kp",
    "Zq7 'Xw' \"9\" \\n ${a} %{b} %41 ~*+/= Kp",
    "Zq7é\U0001f600\t\x01\x1b\x7f\xa0\u2028Kp",
    "Zq7?>?>~~Kp",
    "Zq7 horse battery staple Kp",
    "Zq7&line\nline<Kp",
    "ZqKp",
]
ENCODINGS = [
    "jsonencode(S)",
    "jsonencode(jsonencode(jsonencode({ a = S })))",
    "yamlencode({ a = S })",
    'yamlencode({ a = "${format("%070d", 0)} ${S}" })',
    "yamlencode({ a = jsonencode([S]) })",
    "urlencode(S)",
    "urlencode(jsonencode(S))",
    "jsonencode(urlencode(urlencode(S)))",
    'format("%q", S)',
    'format("%#v", [S])',
]
OPAQUE = [
    "base64encode(S)",
    'base64encode("u:${S}")',
    'base64encode("user${S} and more")',
    "base64encode(jsonencode({ a = S }))",
    "base64encode(yamlencode({ a = base64encode(S) }))",
    "urlencode(base64encode(S))",
    'base64gzip("export A=${S}")',
    'textencodebase64(S, "UTF-16LE")',
    'textencodebase64("a${S}", "UTF-16")',
    'textencodebase64(S, "GB18030")',
]


def knowing(*secrets):
    (redactor := Redactor()).add(list(secrets))
    return redactor


@pytest.mark.parametrize("engine", first_then_extended("tofu", "terraform"))
def test_every_encoding_function(engine, request, tmp_path):
    lists = ", ".join(f"[{', '.join(each)}]" for each in (ENCODINGS, OPAQUE))
    (tmp_path / "main.tf").write_text(f'variable "s" {{}}\noutput "o" {{ value = [for S in var.s : [{lists}]] }}')
    (tmp_path / "terraform.tfvars.json").write_text(json.dumps({"s": SECRETS}))
    command = [request.getfixturevalue(engine), "apply", "-auto-approve"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    spelled = json.loads((tmp_path / "terraform.tfstate").read_text())["outputs"]["o"]["value"]

    for secret, (escaped, opaque) in zip(SECRETS, spelled, strict=True):
        redact, stranger = knowing(secret), knowing("another secret é")
        for text in escaped:
            # As it is, as a diff quotes it, and as a log has it.
            for masked in (redact(text), redact(json.dumps(text)), "\n".join(map(redact, text.split("\n")))):
                assert "(sensitive)" in masked, text
                assert not any(part in masked for part in ("Zq", "battery")), text
            assert "Kp" not in redact(text) + redact(json.dumps(text))
        for text in opaque:
            assert redact(f'a = "{text}";') == 'a = "(sensitive)";', secret
            assert redact(f"to/{text}") == "(sensitive)", secret
        assert [stranger(text) for text in escaped + opaque] == escaped + opaque


@pytest.mark.parametrize(
    ("secrets", "text", "masked"),
    [
        (["a&b<c"], r'{"x":"\n","p":"a\u0026b\u003cc\t"}', r'{"x":"\n","p":"(sensitive)\t"}'),
        (["abcdef", "defghi"], "1abcdefghi2", "1(sensitive)2"),
        (["1"], "1 of 10, MQ==", "(sensitive) of 10, (sensitive)"),
        (["sensitive", "(sen"], "(sensitive)", "(sensitive)"),
        (["x" * 30 + "a", "x" * 30 + "bb"], "x" * 30 + "b", "x" * 30 + "b"),
        (["pass\udcffword"], "\ud800 pass\udcffword", "\ud800 (sensitive)"),
        (["secret"], r"\UFFFFFFFF \ud800 %FF%80 H4sIAAAAAAAA \\", r"\UFFFFFFFF \ud800 %FF%80 H4sIAAAAAAAA \\"),
    ],
)
def test_only_the_secret_is_masked(secrets, text, masked):
    assert knowing(*secrets)(text) == masked


def test_the_first_releases_list_of_masks_is_understood():
    (redactor := Redactor()).restore(rb'["", "p\"w&d", "p\\\"w&d"]')
    assert redactor(r"p\"w\u0026d cCJ3JmQ= fine") == "(sensitive) (sensitive) fine"


def test_thousands_of_secrets_are_found_and_nothing_else():
    chance = random.Random(1)
    secrets = ["".join(chance.choices(string.ascii_letters + '&<"\\%+', k=20)) for _ in range(4000)]
    redact = knowing(*secrets[:3000])
    masked = [redact(json.dumps(secret)) == '"(sensitive)"' for secret in secrets]
    assert masked == [True] * 3000 + [False] * 1000


@pytest.mark.parametrize("spelled", ["Hunter2-XY", "HUNTER2-XY", "hunter2-xy"])
def test_a_secret_in_another_case_is_masked_but_a_plain_word_is_not(spelled):
    redact = knowing("hunter2-xY", "refreshing")
    assert redact(f"Refreshing state... [id={spelled}-whale]") == "Refreshing state... [id=(sensitive)-whale]"
