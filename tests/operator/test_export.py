"""An export can be checked and replayed, and hides what it was asked to."""

import base64
import hashlib
import json
from contextlib import suppress
from datetime import timedelta

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from temporalio import activity, workflow
from temporalio.api.history.v1 import History
from temporalio.client import Client, WorkflowHistory
from temporalio.common import RetryPolicy
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

import perdure
from perdure.operator.routes import start_run
from perdure.operator.runs.payloads import payload_of
from perdure.operator.runs.redaction import HIDDEN, hide_fields
from perdure.testing import replay

CARD, PIN = "4111-1111-ž", 907_311


@perdure.activity(retry=perdure.Retry(attempts=2, delay=timedelta(milliseconds=1)))
async def charge(card: str, pin: int, scan: bytes) -> None:
    raise ValueError(f"{card} was declined with {pin}")


@perdure.workflow
async def pay(customer: dict[str, object]) -> str:
    with suppress(perdure.ActivityFailed):
        await charge(customer["cardNumber"], customer["secret"]["pin"], b"")
    return customer["name"]


@activity.defn
async def greet(name: str) -> str:
    if activity.info().attempt == 1:
        raise ValueError("not yet")
    return name


@workflow.defn
class Greeting:
    @workflow.run
    async def run(self, name: str) -> str:
        policy = RetryPolicy(initial_interval=timedelta(milliseconds=1))
        return await workflow.execute_activity(
            greet, name, start_to_close_timeout=timedelta(minutes=1), retry_policy=policy
        )


@pytest.fixture
async def export(site):
    customer = {"name": "Žofie", "cardNumber": CARD, "secret": {"pin": PIN}}
    memo = {"card_number": "5500-0000"}
    async with perdure.Worker(site.client, "shop", [pay, charge]):
        await site.local(start_run, "pay", "shop", "a/b", [customer], memo=memo)
        await site.client.handle("a/b").result()

    async def export(**options):
        reply = await site.http.get("/api/workflows/a%2Fb/history/export", params=options)
        return reply.raise_for_status().json()

    return export


def readable(value):
    """All of a document's text, with payloads decoded."""
    if isinstance(value, dict) and "metadata" in value:
        return base64.b64decode(value.get("data", "")).decode()
    if isinstance(value, dict | list):
        return " ".join(map(readable, value.values() if isinstance(value, dict) else value))
    return str(value)


async def test_an_export_names_its_run_and_replays(export, site):
    document = await export()
    run = (await site.http.get("/api/workflows/a%2Fb")).json()
    assert (document["run_id"], document["schema_version"]) == (run["run_id"], 1)
    assert document["event_count"] == len(document["events"]) == run["history_length"]
    assert (document["history_complete"], document["redaction"]["applied"]) == (True, False)
    assert CARD in readable(document)
    replay(json.dumps(document), [pay])
    # As `jq` and JavaScript read it: they write a whole number without its point.
    document = json.loads(json.dumps(document), parse_float=lambda n: json.loads(f"{float(n):g}"))
    checksum = document.pop("integrity")["checksum"]
    text = json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert hashlib.sha256(text.encode()).hexdigest() == checksum


async def test_a_redacted_field_is_gone_from_everywhere(export):
    document = await export(redact_fields="card_number, secret")
    assert document["redaction"]["fields"] == ["card_number", "secret"]
    assert document["redaction"]["redacted_count"] > 3
    text = readable(document)
    assert [each for each in (CARD, str(PIN), "5500") if each in text] == []
    assert "Žofie" in text
    assert "was declined" in text
    replay(json.dumps(document), [pay])

    text = readable(await export(redact_payloads=True))
    assert [each for each in (CARD, "Žofie", "declined", "5500") if each in text] == []
    assert (await export(redact_fields="iban"))["redaction"]["redacted_count"] == 0
    with pytest.raises(httpx.HTTPStatusError, match="400"):
        await export(redact_fields=["secret", "iban"])


async def test_temporals_sdk_replays_an_export(memory_site):
    client, runner = await Client.connect(memory_site.address), UnsandboxedWorkflowRunner()
    options = {"workflows": [Greeting], "workflow_runner": runner}
    async with Worker(client, task_queue="q", activities=[greet], **options):
        await client.execute_workflow(Greeting.run, "Ann", id="a", task_queue="q")
    text = (await memory_site.http.get("/waterline/api/instances/a/history-export")).text
    history = WorkflowHistory.from_json("a", text)
    assert history.events == list((await client.get_workflow_handle("a").fetch_history()).events)
    await Replayer(**options).replay_workflow(history)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text("abž", min_size=4, max_size=6), max_size=4), st.text("abž", max_size=30))
def test_no_secret_survives_however_they_overlap(secrets, text):
    history, text = History(), text + "".join(secrets)
    failed = history.events.add().activity_task_failed_event_attributes.failure
    failed.message = text
    failed.application_failure_info.details.payloads.append(payload_of({"Secret": secrets}))
    hide_fields(history, ["secret"])
    assert [each for each in secrets if each.encode() in history.SerializeToString()] == []
    assert all(part in text for part in failed.message.split(HIDDEN))
    assert secrets or failed.message == text
