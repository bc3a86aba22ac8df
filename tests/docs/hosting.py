"""Stand-ins for `gh` and `curl` that answer from a table, for the shell steps of the CI examples."""

import json
import os
import shutil
import subprocess
import sys

import pytest

_PROGRAM = """
import json, os, pathlib, subprocess, sys

words, answers = sys.argv[1:], json.loads(os.environ["ANSWERS"])
after = dict(zip(words, words[1:]))
if words[:2] == ["run", "list"]:
    asked = f"runs/{after['--commit']}/{after.get('--event')}"
elif words[:2] == ["run", "download"]:
    asked = f"artifact/{words[2]}"
else:
    asked = next(word for word in words if word.startswith("repos/") or "/projects/" in word).split("/", 3)[3]
if asked not in answers:
    sys.exit(22)
text = json.dumps(answers[asked])
if target := after.get("--output") or ("--dir" in after and f"{after['--dir']}/review.json"):
    pathlib.Path(target).parent.mkdir(exist_ok=True)
    pathlib.Path(target).write_text(text)
elif "--jq" in after:
    subprocess.run(["jq", "-r", after["--jq"]], input=text, text=True, check=True)
else:
    print(text)
"""


def run_with_api(script, folder, scratch, answers):
    if answers and not shutil.which("jq"):
        pytest.skip("jq is not on PATH")
    (scratch / "bin").mkdir(exist_ok=True)
    for name in ("gh", "curl"):
        (scratch / "bin" / name).write_text(f"#!{sys.executable} -IS\n{_PROGRAM}")
        (scratch / "bin" / name).chmod(0o755)
    env = {"PATH": f"{scratch / 'bin'}:{os.environ['PATH']}", "ANSWERS": json.dumps(answers)}
    env |= {"CI_API_V4_URL": "api", "CI_PROJECT_ID": "1", "CI_DEFAULT_BRANCH": "main"}
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def github_answers(commits):
    """`commits` are by how each came to be merged. An artifact holds that word."""
    answers = {}
    for kind, commit in commits.items():
        head = {"sha": kind, "repo": {"id": 2 if kind == "fork" else 1}}
        pull = {"merged_at": "today", "head": head, "base": {"ref": "main", "repo": {"id": 1}}}
        answers[f"commits/{commit}/pulls"] = [] if kind == "direct" else [pull]
        answers[f"runs/{kind}/pull_request"] = [{"databaseId": kind}]
        if kind != "expired":
            answers[f"artifact/{kind}"] = kind
    return answers


def gitlab_answers(commits):
    answers = {"pipelines/train/jobs": [{"name": "plan", "id": "train"}], "jobs/train/artifacts/review.json": "train"}
    for kind, commit in commits.items():
        request = {"iid": kind, "state": "merged", "target_branch": "main", "target_project_id": 1}
        request["source_project_id"] = 2 if kind == "fork" else 1
        answers[f"repository/commits/{commit}/merge_requests"] = [] if kind == "direct" else [request]
        refs = {"train": "train"} if kind == "queued" else {}
        answers[f"merge_requests/{kind}/pipelines"] = [
            {"id": name, "ref": f"refs/merge-requests/7/{ref}", "status": "success"}
            for name, ref in (refs | {kind: "head"}).items()
        ]
        answers[f"pipelines/{kind}/jobs"] = [{"name": "plan", "id": kind}]
        if kind != "expired":
            answers[f"jobs/{kind}/artifacts/review.json"] = kind
    return answers
