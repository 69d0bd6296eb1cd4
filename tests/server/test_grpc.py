import gzip
import random

import pytest

from perdure.api.errors import InvalidArgument, ResourceExhausted, ServiceError, Unimplemented
from perdure.core.limits import REQUEST_BYTES
from perdure.server import grpc


def frame(data, compressed=0):
    return bytes([compressed]) + len(data).to_bytes(4) + data


@pytest.mark.parametrize("size", [0, 100, REQUEST_BYTES])
def test_message_is_unframed_with_or_without_gzip(size):
    data = b"x" * size
    assert grpc.unframe(frame(data), b"gzip") == data
    assert grpc.unframe(frame(gzip.compress(data), 1), b"gzip") == data


@pytest.mark.parametrize(
    ("body", "encoding", "error"),
    [
        (b"", b"", InvalidArgument),
        (frame(b"abc")[:-1], b"", InvalidArgument),
        (frame(b"abc") * 2, b"", InvalidArgument),
        (frame(b"abc", 2), b"", InvalidArgument),
        (frame(b"abc", 1), b"gzip", InvalidArgument),
        (frame(gzip.compress(b"abc")[:-1], 1), b"gzip", InvalidArgument),
        (frame(gzip.compress(b"abc") * 2, 1), b"gzip", InvalidArgument),
        (frame(b"abc", 1), b"snappy", Unimplemented),
        (frame(gzip.compress(bytes(REQUEST_BYTES + 1)), 1), b"gzip", ResourceExhausted),
    ],
    ids=range(9),
)
def test_bad_frame_is_refused(body, encoding, error):
    with pytest.raises(error):
        grpc.unframe(body, encoding)


def test_damaged_frame_is_refused_or_unharmed():
    generator = random.Random(1)
    data = generator.randbytes(40) * 5
    for _ in range(2000):
        body = bytearray(frame(gzip.compress(data), 1))
        body[generator.randrange(1, len(body))] ^= 1 << generator.randrange(8)
        try:
            unframed = grpc.unframe(bytes(body), b"gzip")
        except ServiceError:
            continue
        assert unframed == data


@pytest.mark.parametrize(("header", "seconds"), [(None, None), (b"2M", 120), (b"1500m", 1.5)])
def test_timeout_header(header, seconds):
    assert grpc.parse_timeout(header) == seconds


@pytest.mark.parametrize("header", [b"", b"10", b"-1S", b"123456789S", b"1s"])
def test_malformed_timeout_header_is_refused(header):
    with pytest.raises(InvalidArgument):
        grpc.parse_timeout(header)


async def test_callers_text_cannot_break_out_of_a_trailer():
    sent = []

    async def send(message):
        sent.append(message)

    await grpc.refuse(send, InvalidArgument("no such ID: 100%\r\ngrpc-status: 0 é" + "😀" * 9000))
    trailers = dict(sent[-1]["headers"])
    assert trailers[b"grpc-status"] == b"3"
    assert trailers[b"grpc-message"].startswith(b"no such ID: 100%25%0D%0Agrpc-status: 0 %C3%A9")
    assert len(trailers[b"grpc-message"]) < 4096
