"""Reaching a server, and keeping the token to it."""

import asyncio
import gzip
import itertools
import logging
import socket

import pytest

from planwave.errors import BadInput
from planwave.hcp.api import client
from planwave.hcp.api.transport import MAX_REPLY_BYTES
from planwave.hcp.backend import open_hcp
from planwave.model.catalog import Query
from planwave.simulator import Fault, Simulator
from planwave.specs.backend_settings import HcpSettings
from tests.planwave.hcp.harness import opened, quick
from tests.planwave.hcp.servers import answering, listening, private_ca, tunnelling


async def names_at(address, organization="acme", **options):
    settings = HcpSettings(organization=organization, address=address)
    async with open_hcp(settings, **({"environment": {"TFE_TOKEN": "hunter2"}} | options)) as backend:
        return [workspace.name for workspace in await backend.catalog.find(Query())]


async def refusal(address, **options):
    with pytest.raises(BadInput) as caught:
        await names_at(address, **options)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


async def test_bad_token_unknown_organization_and_unreachable_host():
    with Simulator(quick()) as simulator, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        good = {"TFE_TOKEN": simulator.token}
        for address, options, words in [
            (simulator.address, {}, "does not accept the token"),
            (simulator.address, {"organization": "nope", "environment": good}, "no organization 'nope'"),
            (f"http://127.0.0.1:{closed.getsockname()[1]}", {}, "cannot reach"),
        ]:
            message = await refusal(address, **options)
            assert words in message and address.removeprefix("http://") in message and "TFE_TOKEN" in message
        assert "organization" in await refusal(simulator.address, organization=None)


async def test_describe_names_host_organization_and_token_source(scene):
    host = scene.simulator.address.removeprefix("http://")
    assert scene.backend.describe() == f"{host}, organization acme, token from the caller"


async def test_a_private_ca_and_a_proxy(tmp_path, monkeypatch):
    ca_file, tls = private_ca(tmp_path)
    tunnels = []
    async with listening(answering(lambda _: None, []), tls) as address, listening(tunnelling(tunnels)) as proxy:
        assert "certificate is not trusted" in await refusal(address)
        assert "Cannot load certificates" in await refusal(address, ca_file=tmp_path / "absent.pem")
        assert "proxy" in await refusal(address, proxy="ftp://me:hunter2@127.0.0.1")
        assert await names_at(address, ca_file=ca_file, proxy=proxy) == []
        assert tunnels and all(head.startswith("CONNECT") and "hunter2" not in head for head in tunnels)
        monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
        assert await names_at(address) == []


async def test_loopback_bypasses_the_environments_proxy_and_cookies_are_dropped(monkeypatch):
    heard, proxied = [], []
    async with (
        listening(answering(lambda _: (200, {"Set-Cookie": "session=1"}, {"data": []}), heard)) as address,
        listening(answering(lambda _: None, proxied)) as proxy,
    ):
        monkeypatch.setenv("HTTP_PROXY", proxy)
        monkeypatch.setenv("NO_PROXY", "")
        await names_at(address)
    assert heard and not proxied and not any("cookie" in head.lower() for head in heard)


@pytest.mark.parametrize("how", ["discovery", "redirect"])
async def test_the_token_follows_nothing_to_another_host(how):
    overheard = []
    async with listening(answering(lambda _: None, overheard)) as other:
        reply = (200, {}, {"tfe.v2": f"{other}/api/v2/"}) if how == "discovery" else (307, {"Location": other}, b"")
        async with listening(answering(lambda _: reply, [])) as address:
            await refusal(address)
    assert not overheard


def endless_pages():
    numbers = itertools.count()
    return lambda _: (200, {}, {"data": [{"id": f"ws-{next(numbers)}"}], "meta": {"pagination": {"next-page": 2}}})


@pytest.mark.parametrize(
    ("reply_for", "words"),
    [
        (lambda _: (200, {}, b"<html>Sign in</html>"), "other than the Terraform API"),
        (lambda _: (200, {}, b"[" * 100_000), "other than the Terraform API"),
        (lambda _: (400, {}, {"errors": ["bad hunter2"]}), "400: bad (token)"),
        (lambda _: (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(MAX_REPLY_BYTES + 1), 1)), "32 MiB"),
        (lambda _: (200, {}, {"data": [{"id": "a"}], "meta": {"pagination": {"next-page": 2}}}), "same page"),
        (endless_pages(), "more than 5 pages"),
    ],
)
async def test_odd_replies_get_a_clear_refusal(reply_for, words, monkeypatch):
    monkeypatch.setattr(client, "MAX_PAGES", 5)
    async with listening(answering(reply_for, [])) as address:
        assert words in await refusal(address)


async def test_no_log_holds_the_token_or_a_signed_address(scene, caplog):
    with caplog.at_level(logging.DEBUG):
        run = await scene.run()
        await scene.apply(run)
    assert {each.path for each in scene.simulator.archive_requests} > {"log"}
    ours = "\n".join(record.getMessage() for record in caplog.records if not record.name.startswith("uvicorn"))
    for secret in (scene.simulator.token, "/v1/object/"):
        assert secret not in ours + run.log + repr(run.notes)


async def test_reads_are_retried_and_a_429_is_waited_out(scene):
    scene.simulator.add_workspace("app")
    where = "organizations/acme/workspaces"
    for fault in (Fault("GET", where, 429, reset=0.4), Fault("GET", where, 502), Fault("GET", where, None)):
        scene.simulator.inject(fault)
    assert len(await scene.backend.catalog.find(Query())) == 1
    throttled, following = scene.requests("GET", where)[1:3]
    assert throttled.status == 429 and following.at - throttled.at >= 0.4


@pytest.mark.parametrize("window", ["sliding", "fixed"])
async def test_a_burst_stays_under_the_limit(window):
    with Simulator(quick(requests_per_second=30, rate_window=window)) as simulator:
        for number in range(40):
            simulator.add_workspace(f"app{number}")
        async with opened(simulator) as backend:
            assert len(await backend.catalog.trigger_sources(await backend.catalog.find(Query()))) == 40
        assert simulator.rate_limited == 0


async def test_run_lists_have_their_own_bucket(scene):
    workspace = await scene.add()
    lists = [asyncio.create_task(scene.backend._client.recent_runs(workspace.spec.id)) for _ in range(35)]
    await asyncio.gather(*lists[:27])
    await scene.apply(scene.run_in(workspace))
    assert sum(task.cancel() for task in lists) == 8 and scene.simulator.rate_limited == 0
