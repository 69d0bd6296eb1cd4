"""Requests to the register: to one host, with no redirects, and within limits of size and time."""

import asyncio
import ssl
from typing import Self

import httpx

from perdure.api.errors import InvalidArgument, PerdureError
from perdure.isir import soap

# Replies are known to take more than 30 s.
REPLY_PATIENCE_S = 120
DOCUMENT_PATIENCE_S = 300
# A full batch of 1,000 events is about 1.3 MB.
MOST_REPLY_BYTES = 32 << 20
MOST_DOCUMENT_BYTES = 64 << 20

_SOAP_HEADERS = {"content-type": "text/xml; charset=utf-8", "soapaction": '""'}


class NoAnswer(PerdureError):
    """The service did not give what was asked for, and may do so next time."""


class Gone(NoAnswer):
    """HTTP 404, which is also what a struck-off debtor's documents get."""


class TooLarge(NoAnswer):
    """Asking again would not help."""


class Service:
    def __init__(self, url: str) -> None:
        self._url = checked_url(url)
        # The servlet beside the service, wherever that is. An event's own URL is never followed.
        self._documents = self._url.join("doc/Document")
        secure = self._url.scheme == "https"
        self._http = httpx.AsyncClient(
            # Plain HTTP has no use for the system's authorities, which are slow to load.
            verify=secure or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=secure,
            follow_redirects=False,
            timeout=httpx.Timeout(None, connect=10),
            # Uncompressed, so that the limit on size is a limit on memory.
            headers={"user-agent": "perdure", "accept-encoding": "identity"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def events_after(self, event_id: int) -> list[soap.Received]:
        request = self._http.build_request(
            "POST", self._url, content=soap.events_request(event_id), headers=_SOAP_HEADERS
        )
        status, reply = await self._send(request, MOST_REPLY_BYTES, REPLY_PATIENCE_S)
        if status != 200:
            soap.raise_fault(reply)
            raise NoAnswer(f"the service answered with HTTP {status}")
        return await asyncio.to_thread(soap.read_events, reply)

    async def document(self, document_id: int) -> bytes:
        request = self._http.build_request(
            "GET", self._documents, params={"idDokument": document_id}
        )
        status, content = await self._send(request, MOST_DOCUMENT_BYTES, DOCUMENT_PATIENCE_S)
        if status != 200:
            kind = Gone if status == 404 else NoAnswer
            raise kind(f"the service answered with HTTP {status}")
        if b"%PDF-" not in content[:1024]:  # A maintenance page comes with 200 too.
            raise NoAnswer("the service sent something other than a PDF")
        return content

    async def _send(
        self, request: httpx.Request, most_bytes: int, patience_s: float
    ) -> tuple[int, bytes]:
        try:
            # For the whole exchange: httpx's own limits would let a reply trickle for ever.
            async with asyncio.timeout(patience_s):
                response = await self._http.send(request, stream=True)
                try:
                    return response.status_code, await _read(response, most_bytes)
                finally:
                    await response.aclose()
        except TimeoutError:
            raise NoAnswer(f"the service did not answer within {patience_s:g} s") from None
        except httpx.HTTPError as error:
            why = str(error) or type(error).__name__
            raise NoAnswer(f"no whole answer from {self._url.netloc.decode()}: {why}") from None


async def _read(response: httpx.Response, most_bytes: int) -> bytes:
    too_large = TooLarge(f"the answer is larger than the limit of {most_bytes:,} bytes")
    if int(response.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    chunks, size = [], 0
    async for chunk in response.aiter_raw():
        if (size := size + len(chunk)) > most_bytes:
            raise too_large
        chunks.append(chunk)
    return b"".join(chunks)


def checked_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 65536:
        raise InvalidArgument("the service's URL must be like https://HOST:PORT/PATH")
    if url.userinfo:
        raise InvalidArgument("the service's URL holds no user or password: it needs none")
    return url.copy_with(query=None, fragment=None)  # People copy the address of its WSDL.
