"""Who started a rollout, as far as the environment says. Nothing verifies it."""

import getpass
import os
import socket

_CI_USERS = {"GITHUB_ACTOR": "GitHub Actions", "GITLAB_USER_LOGIN": "GitLab CI"}


def local_user() -> str:
    for variable, service in _CI_USERS.items():
        if user := os.environ.get(variable):
            return _as_text(f"{user} ({service})")
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"uid {os.getuid()}"
    return _as_text(f"{user}@{socket.gethostname()}")


def this_job() -> str:
    """Who it is, and where to look for it."""
    return f"{local_user()}, {url}" if (url := job_url()) else local_user()


def job_url() -> str | None:
    github = [os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")]
    url = "{}/{}/actions/runs/{}".format(*github) if all(github) else os.environ.get("CI_JOB_URL")
    return _as_text(url) if url else None


def _as_text(text: str) -> str:
    return text.encode(errors="replace").decode()
