"""A visitor to the console who runs no scripts."""

from contextlib import asynccontextmanager
from urllib.parse import urljoin

import httpx
from lxml import html

from perdure.server import Exposure
from perdure.server.console.apart import listen_apart
from tests.harness import eventually


class Browser(httpx.AsyncClient):
    """It follows only what pages offer."""

    def __init__(self):
        # Plain HTTP has no use for the system's authorities, which are slow to load.
        super().__init__(verify=False, trust_env=False, follow_redirects=True, timeout=30)

    async def open(self, url, status=200):
        reply = await self.get(url)
        assert reply.status_code == status, reply.text
        return html.fromstring(reply.text, base_url=str(reply.url))

    async def read(self, url, part="main"):
        return said(await self.open(url), part)

    async def wait_for(self, url, part, words):
        async def page_with_them():
            page = await self.open(url)
            return [page] if words in said(page, part) else []

        return (await eventually(page_with_them))[0]

    async def follow(self, page, label):
        [link] = page.xpath("//main//a[. = $label]/@href", label=label)
        return await self.open(urljoin(page.base_url, link))

    async def submit(self, url, action, /, **fields):
        page = html.fromstring((await self.get(url)).text)
        form = next(form for form in page.forms if action in (form.action or ""))
        return await self.post(urljoin(url, form.action), data=dict(form.form_values()) | fields)


def outcome(reply):
    return reply.status_code, html.fromstring(reply.text).get_element_by_id("outcome")[0].text


async def lock(shop, browser, role, *namespaces):
    token = await shop.token(role, *namespaces)

    async def is_locked():
        return (await browser.get(shop.url("nodes"))).status_code == 401

    await eventually(is_locked)
    return token


@asynccontextmanager
async def apart(server, namespace="default", api_key=None, exposure=None):
    async with (
        httpx.AsyncClient(base_url=f"http://{server}", verify=False, trust_env=False) as http,
        listen_apart(http, namespace, api_key, "127.0.0.1", 0, exposure or Exposure()) as address,
    ):
        yield f"http://{address}/waterline/"


def said(page, part="main"):
    """The words of an element, without those of the dialogs that it can open."""
    words = page.get_element_by_id(part).xpath(".//text()[not(ancestor::dialog)]")
    return " ".join(" ".join(words).split())
