"""One site, with a hand-driven worker, and what an operator reads of it as plain JSON."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.operator.conftest import memory_site, open_site, site  # noqa: F401
from tests.upkeep.conftest import Bench, cli  # noqa: F401

QUEUE = "objednávky/eu 1"


class Watch(Bench):
    def __init__(self, opened):
        super().__init__(opened.engine, QUEUE)
        self.site = opened

    async def get(self, path, status=200, **params):
        reply = await self.site.http.get(path, params=params)
        assert reply.status_code == status, reply.text
        return reply.json()

    async def health(self, status=200, **params):
        return await self.get("/api/system/health", status, **params)

    async def metrics(self):
        return (await self.get("/waterline/api/stats"))["operator_metrics"]

    async def amiss(self):
        checks = (await self.health())["checks"]
        return {check["name"]: check["status"] for check in checks if check["status"] != "ok"}

    async def alerts(self, **params):
        """Each family's worst status. Every alert must have its evidence and its next step."""
        found = (await self.health(**params))["coordination_alerts"]
        assert all(alert["evidence"] and alert["next_step"] for alert in found)
        return {alert["family"]: alert["status"] for alert in reversed(found)}

    async def scrape(self):
        return samples_of((await self.site.http.get("/metrics")).raise_for_status().text)


class Samples(list):
    def values(self, name, **labels):
        return [s.value for s in self if s.name == name and labels.items() <= s.labels.items()]

    def value(self, name, **labels):
        [only] = self.values(name, **labels)
        return only


def samples_of(text):
    return Samples(s for family in text_string_to_metric_families(text) for s in family.samples)


@pytest.fixture
def watch(memory_site):  # noqa: F811
    return Watch(memory_site)


@pytest.fixture
def stored_watch(site):  # noqa: F811
    """On both stores."""
    return Watch(site)
