"""What go-slug, which packs for the CLI, makes of a line. `test_archives` compares with the CLI itself."""

import pytest

from planwave.hcp.upload.ignore_rules import IgnoreRules
from planwave.hcp.upload.layout import CannotUpload

COMPOSED, DECOMPOSED = "caf\u00e9.key", "cafe\u0301.key"


def rules(folder, line):
    (folder / ".terraformignore").write_text(line, encoding="utf-8")
    return IgnoreRules(folder)


@pytest.mark.parametrize(
    ("line", "left_out", "packed"),
    [
        ("*.(pem|key)", ["a.pem", "sub/b.key"], ["a.crt", "a.(pem|key)"]),
        ("/a.txt|b.txt", ["a.txt", "a.txt.old", "sub/xb.txt"], ["sub/a.txt", "b.txt.old"]),
        ("v[0-9]+.zip", ["v12.zip"], ["v.zip", "v1+.zip"]),
        (r"id\d{2}", ["id12"], ["id1", "idd{2}", "id\u0661\u0662"]),
        (r"c\+\+ \(1\)$", ["c++ (1)$"], ["c 1"]),
        (COMPOSED, [COMPOSED, DECOMPOSED], ["cafe.key"]),
        (DECOMPOSED, [COMPOSED, DECOMPOSED], ["cafe.key"]),
        ("caf?.key", [DECOMPOSED], ["caf.key"]),
    ],
)
def test_a_line_is_a_regular_expression_over_composed_names(tmp_path, line, left_out, packed):
    assert list(filter(rules(tmp_path, line).exclude, left_out + packed)) == left_out


@pytest.mark.parametrize("line", ["c++/", "(a", "[[:digit:]].txt", "a{,2}", r"(a)\1"])
def test_a_line_that_the_cli_would_drop_or_read_otherwise_is_refused(tmp_path, line):
    with pytest.raises(CannotUpload, match=r"terraformignore:1: .* backslash"):
        rules(tmp_path, line)
