"""Where no code can be followed, as in a remote run or a script's output, a secret's telling parts are still masked."""

import base64
import random
import string

import pytest

from tests.planwave.secrets.test_redaction import knowing


@pytest.mark.parametrize(
    "secret",
    [
        "postgres://admin:opensesame@db.example.com:5432/orders",
        "postgres://admin:%6Fpensesame@db.example.com/orders",
        '{"user": "admin", "password": "opensesame", "host": "db.example.com"}',
        "Server=db.example.com;Database=orders;Pwd=opensesame;",
        "user: admin\ntoken: opensesame\n",
        "admin:opensesame",
        base64.b64encode(b"admin:opensesame").decode(),
        "Bearer opensesame",
    ],
)
def test_the_password_in_a_secret_is_masked_and_the_names_around_it_are_not(secret):
    text = "postgres admin at db.example.com:5432 has the password %s for orders"
    assert knowing(secret)(text % "opensesame") == text % "(sensitive)"


def test_no_piece_of_a_token_is_shown_in_any_case():
    chance = random.Random(1)
    for _ in range(200):
        token = "".join(chance.choice(string.ascii_letters) + chance.choice(string.digits) for _ in range(16))
        secret = chance.choice(["%s", "https://hooks.example.com/%s", '{"other": "%s"}']) % f"aZ{token}"
        start = chance.randrange(20)
        piece = chance.choice([str.upper, str.lower, str])(token[start : start + chance.randrange(6, 12)])
        assert knowing(secret)(f"got <{piece}>") == "got <(sensitive)>"


def test_ordinary_text_that_shares_words_with_a_secret_is_left():
    redact = knowing("my-database-password1", "arn:aws:iam::123456789012:role/app1deploy", "/home/runner1a/key.json")
    text = "my-database: Password for 123456789012 of app1deploy in /home/runner1a/work"
    assert redact(text) == text
