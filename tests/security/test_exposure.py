"""Addresses beyond loopback, public names and TLS. Nothing here binds beyond loopback."""

import asyncio
import shlex
import ssl
from types import SimpleNamespace

import httpx
import pytest
import trustme
from temporalio.client import Client, TLSConfig

import perdure
from perdure.api.errors import Unavailable
from perdure.cli.targets import Target
from perdure.core.credentials import Role
from perdure.engine import credentials
from perdure.operator.routes import describe_caller
from perdure.sdk.remote import Misconfigured
from perdure.server import CannotListen, Exposure, hosts

PUBLIC = frozenset({"flows.example"})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "[::]", "", "10.1.2.3", "shop.example"])
def test_address_beyond_loopback_is_refused_with_the_command_that_helps(host):
    with pytest.raises(CannotListen, match="beyond loopback") as refusal:
        Exposure().refuse_if_public(host, "/srv/my shop.db")
    command = shlex.split(str(refusal.value).rpartition(": ")[2])
    assert command[:3] == ["perdure", "token", "create"]
    assert command[-2:] == ["--db", "/srv/my shop.db"]


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "[::1]", "LocalHost"])
def test_loopback_is_not_public(host):
    assert Exposure().public_name(host) is None


async def test_public_name_needs_a_token_in_use(open_site, tmp_path):
    path, exposure = tmp_path / "perdure.db", Exposure(["https://Flows.example:443/"])
    with pytest.raises(CannotListen, match="perdure token create"):
        await open_site(path, locked=False, exposure=exposure)
    site = await open_site(path, exposure=exposure)
    assert (await site.http(None, "/api/ready", Host="flows.example")).status_code == 200
    assert (await site.http(None, "/api/ready", Host="other.example")).status_code == 403
    await credentials.revoke(site.database, "root")
    with pytest.raises(CannotListen, match="perdure token create"):
        await open_site(path, locked=False, exposure=exposure)


@pytest.mark.parametrize(
    ("host", "origin", "guarded", "allowed", "admitted"),
    [
        ("flows.example", None, False, frozenset(), False),
        ("10.1.2.3:7233", None, False, frozenset(), False),
        ("node-1:7233", None, True, frozenset(), True),
        ("flows.example", "https://flows.example", True, frozenset(), True),
        ("flows.example", "https://other.example", True, frozenset(), False),
        ("FLOWS.example.:8443", None, True, PUBLIC, True),
        ("flows.example.other.example", None, True, PUBLIC, False),
        ("10.1.2.3:7233", None, True, PUBLIC, True),
        ("127.0.0.1:7233", "https://flows.example", True, PUBLIC, True),
        ("127.0.0.1:7233", "https://flows.example:444", True, PUBLIC, False),
        ("[broken", None, True, PUBLIC, False),
    ],
)
def test_hosts_and_origins(host, origin, guarded, allowed, admitted):
    assert (not hosts.why_foreign(host, origin, guarded, allowed)) == admitted


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    blobs = {"ca": authority.cert_pem}
    for name, issued in {
        "server": authority.issue_cert("127.0.0.1", "flows.example"),
        "client": authority.issue_cert("worker.example"),
        "stranger": trustme.CA().issue_cert("worker.example"),
    }.items():
        blobs |= {name: issued.cert_chain_pems[0], f"{name}_key": issued.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return SimpleNamespace(**{name: folder / name for name in blobs})


@perdure.activity
async def pack(item: str) -> str:
    return f"packed {item}"


@perdure.workflow
async def order(item: str) -> str:
    return await pack(item)


async def test_tls_serves_the_official_sdk_and_http_and_nothing_in_the_clear(open_site, pem):
    site = await open_site(exposure=Exposure((), pem.server, pem.server_key))
    tls = TLSConfig(server_root_ca_cert=pem.ca.read_bytes())
    client = await Client.connect(site.address, api_key=site.admin, tls=tls)
    assert (await client.count_workflows()).count == 0
    context = ssl.create_default_context(cafile=pem.ca)
    async with httpx.AsyncClient(verify=context, trust_env=False) as web:
        assert (await web.get(f"https://{site.address}/api/ready")).status_code == 200
    with pytest.raises(httpx.TransportError):
        await site.http(None, "/api/ready")
    with pytest.raises(Misconfigured, match="UnknownIssuer"):
        await perdure.connect(f"grpcs://{site.address}", tls=perdure.Tls(ca=pem.stranger))


async def test_mutual_tls_wants_both_a_certificate_and_a_token(open_site, pem):
    site = await open_site(exposure=Exposure((), pem.server, pem.server_key, pem.ca))
    address, token = f"grpcs://{site.address}", await site.token(Role.WORKER, "default")
    tls = perdure.Tls(ca=pem.ca, cert=pem.client, key=pem.client_key, server_name="flows.example")
    async with (
        perdure.connect(address, api_key=f"{token}\n", tls=tls) as client,
        perdure.Worker(client, "orders", [order, pack]),
    ):
        run = await client.start(order, "tea", id="order-1", queue="orders")
        assert await run.result() == "packed tea"
    with pytest.raises(perdure.Unauthenticated, match="needs a token"):
        await perdure.connect(address, tls=tls)
    files = (pem.ca.read_bytes(), None, pem.client.read_bytes(), pem.client_key.read_bytes())
    official = await Client.connect(site.address, api_key=token, tls=TLSConfig(*files))
    assert (await official.count_workflows()).count == 1
    for certificate in (None, (pem.stranger, pem.stranger_key)):
        context = ssl.create_default_context(cafile=pem.ca)
        if certificate:
            context.load_cert_chain(*certificate)
        async with httpx.AsyncClient(verify=context, trust_env=False) as web:
            with pytest.raises((httpx.TransportError, ssl.SSLError)):
                await web.get(f"https://{site.address}/api/health")


async def test_a_command_reaches_a_server_over_mutual_tls_or_says_why_not(open_site, pem):
    site = await open_site(exposure=Exposure((), pem.server, pem.server_key, pem.ca))
    known = {"address": site.address, "api_key": site.admin, "tls_ca": pem.ca}

    def briefly(target):
        return target.ask(describe_caller)

    def at_length(target):
        return target.work(lambda operator: operator(describe_caller))

    for ask in (briefly, at_length):
        target = Target(**known, tls_client_cert=pem.client, tls_client_key=pem.client_key)
        assert (await asyncio.to_thread(ask, target)).name == "root"
        with pytest.raises(Unavailable, match="cannot reach"):
            await asyncio.to_thread(ask, Target(**known))
    with pytest.raises(Unavailable, match="speaks only TLS"):
        await asyncio.to_thread(briefly, Target(address=site.address))


async def test_tls_mistakes_are_named_and_no_key_is_quoted(open_site, pem):
    key = pem.server_key.read_text()
    for files, why in (
        ((pem.server,), "go together"),
        ((None, None, pem.ca), "needs --tls-cert"),
        ((pem.server, key), "not their text"),
        ((pem.server, pem.ca.with_name("absent")), "No such file"),
        ((pem.server, pem.client_key), "(?i)key"),
    ):
        with pytest.raises(CannotListen, match=why) as refusal:
            await open_site(exposure=Exposure((), *files))
        assert key.splitlines()[1] not in str(refusal.value)
    with pytest.raises(perdure.DefinitionError, match="grpcs://"):
        perdure.connect("grpc://127.0.0.1:7233", tls=perdure.Tls(ca=pem.ca))
