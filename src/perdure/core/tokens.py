"""Task tokens: a worker's proof that it holds one attempt of one task."""

import msgspec

from perdure.api.errors import InvalidArgument


class Token(msgspec.Struct, array_like=True, frozen=True, gc=False):
    namespace_id: int
    workflow_id: str
    run_id: str
    # A pending item's ID, or a query's name.
    task: int | str
    lease: int


encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Token).decode


def decode(data: bytes) -> Token:
    try:
        token = _decode(data)
    except msgspec.DecodeError, UnicodeDecodeError:
        raise InvalidArgument("task_token is not one that this server issued") from None
    if "\0" in token.workflow_id or "\0" in token.run_id:
        raise InvalidArgument("task_token is not one that this server issued")
    return token
