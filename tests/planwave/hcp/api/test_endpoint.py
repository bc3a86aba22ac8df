import json

import pytest

from planwave.errors import BadInput
from planwave.hcp.api.endpoint import find_endpoint


@pytest.fixture
def find(tmp_path):
    return lambda address=None, token=None, **variables: find_endpoint(
        address, {"HOME": str(tmp_path)} | variables, token=token
    )


@pytest.mark.parametrize(
    ("address", "variables", "expected"),
    [
        (None, {}, "https://app.terraform.io"),
        (None, {"TFE_HOSTNAME": "a.example"}, "https://a.example"),
        (None, {"TFE_HOSTNAME": "a.example", "TFE_ADDRESS": "https://B.example:8443/"}, "https://b.example:8443"),
        (" c.example/app/acme ", {}, "https://c.example"),
        ("https://c.example:443", {}, "https://c.example"),
        ("http://[::1]:80", {}, "http://[::1]"),
    ],
)
def test_address(find, address, variables, expected):
    assert str(find(address, TFE_TOKEN="t", **variables).address) == expected


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("http://tfe.example", "in clear"),
        ("http://127.0.0.1.example", "in clear"),
        ("ftp://tfe.example", "not an address"),
        ("https://", "not an address"),
        ("tfe example", "not an address"),
        ("tfe.example:port", "not an address"),
        ("https://me:hunter2@tfe.example", "user name or password"),
    ],
)
def test_bad_address(find, address, words):
    with pytest.raises(BadInput, match=words) as caught:
        find(address, TFE_TOKEN="t")
    assert "hunter2" not in str(caught.value)


def test_token_sources_in_order(find, tmp_path):
    def found(**variables):
        endpoint = find("tfe.my-co.example", **variables)
        return endpoint.token, endpoint.token_source

    with pytest.raises(BadInput, match="TF_TOKEN_tfe_my__co_example"):
        found()
    login = tmp_path / ".terraform.d" / "credentials.tfrc.json"
    login.parent.mkdir()
    login.write_text(
        json.dumps({"credentials": {"other.example": {"token": "x"}, "tfe.my-co.example": {"token": "a"}}})
    )
    assert found() == ("a", str(login))
    config = tmp_path / "cli.tfrc"
    config.write_text('# Mine\ncredentials "tfe.my-co.example" {\n  token = "b"\n}\n')
    assert found(TF_CLI_CONFIG_FILE=str(config)) == ("b", str(config))
    assert found(TFE_TOKEN="c\n") == ("c", "TFE_TOKEN")
    assert found(TFE_TOKEN="c", TF_TOKEN_TFE_my__co_example="d") == ("d", "TF_TOKEN_TFE_my__co_example")


def test_the_environments_token_stays_with_the_environments_host(find):
    with pytest.raises(BadInput, match=r"TFE_TOKEN belongs to a\.example"):
        find("b.example", TFE_TOKEN="t", TFE_HOSTNAME="a.example")


@pytest.mark.parametrize("variables", [{}, {"TFE_TOKEN": "t", "TFE_HOSTNAME": "a.example"}])
def test_the_hint_names_no_variable_that_a_shell_cannot_set(find, variables):
    with pytest.raises(BadInput, match=r"Set .*TFE_TOKEN") as caught:
        find("b.example:8443", **variables)
    assert "TF_TOKEN_" not in str(caught.value)


def test_a_given_token_does_not_follow_the_environment(find):
    assert find(token="t", TFE_ADDRESS="https://a.example").host == "app.terraform.io"


def test_no_message_shows_a_token(find, tmp_path):
    assert "hunter2" not in repr(find(token="hunter2"))
    with pytest.raises(BadInput, match="Copy it again") as odd:
        find(token="hunter2\nmore")
    (tmp_path / ".terraformrc").write_text('credentials "app.terraform.io" { token = "hunter2')
    with pytest.raises(BadInput, match="terraformrc") as damaged:
        find()
    assert "hunter2" not in f"{odd.value}{damaged.value}"
