"""Values to payloads and back, guided by annotations, in the encodings of Temporal's SDKs."""

import functools
import inspect
import json
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import msgspec
from temporalio.api.common.v1 import Payload, Payloads
lazy import pydantic

from perdure.sdk import fidelity
from perdure.sdk.errors import ConversionError, DefinitionError
from perdure.sdk.fidelity import is_model, is_same_json

MAX_PAYLOAD_BYTES = 2 * 1024 * 1024

_JSON, _BYTES, _NULL = b"json/plain", b"binary/plain", b"binary/null"
_NOTHING = Payload(metadata={"encoding": _NULL})
_HEADER_BYTES = {e: Payload(metadata={"encoding": e}).ByteSize() for e in (_JSON, _BYTES, _NULL)}
_BINARY = (bytes, bytearray)
_UNFIT = (TypeError, ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError)


def _dump_models(
    dump: Callable[..., Any], load: Callable[[bytes], object], annotation: object, value: object
) -> bytes:
    """Pydantic masks secrets, and reads a default for a field that it wrote by another name."""
    data: bytes = dump(value, by_alias=True, round_trip=True)
    if (again := load(data)) == value:
        return data
    fidelity.check_classes(again, value, annotation)
    if b"**********" in data or not is_same_json(dump(again, by_alias=True, round_trip=True), data):
        raise ValueError(
            "it would come back changed, since a model has a secret, an alias for one direction "
            "only, or a validator that alters a valid value"
        )
    return data


def _dump_model(model: Any, **options: bool) -> object:
    return model.model_dump_json(**options).encode()


def _encode_other(value: Any) -> msgspec.Raw:
    if not is_model(type(value)):
        raise TypeError(f"{type(value).__name__} has no JSON form; use a dataclass or a model")
    return msgspec.Raw(_dump_models(_dump_model, value.model_validate_json, None, value))


def _decode_other(annotation: Any, value: object) -> object:
    if annotation is object:
        return value
    if not is_model(annotation):
        raise TypeError(f"{annotation!r} has no JSON form; use a dataclass or a model")
    return annotation.model_validate_json(msgspec.json.encode(value))


_encode_json = msgspec.json.Encoder(enc_hook=_encode_other).encode

_encode_finite = json.JSONEncoder(allow_nan=False, skipkeys=True).encode


def _refuse_nan(value: object) -> None:
    """msgspec writes NaN and the infinities as null, which would come back as None."""

    def fields(other: Any) -> object:
        return dict(other) if is_model(type(other)) else None

    _encode_finite(msgspec.to_builtins(value, enc_hook=fields))


class Converter:
    """Reads and writes the values of one annotation. `what` names the value in errors."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self._encode: Callable[[Any], bytes] = _encode_json
        self._decode: Callable[[bytes], Any]
        self._has_post_init = False
        try:
            self._decode = msgspec.json.Decoder(annotation, dec_hook=_decode_other).decode
        except (TypeError, NameError) as error:
            if not any(map(is_model, fidelity.mentioned_in(annotation))):
                raise DefinitionError(f"{annotation} cannot be read from JSON: {error}") from None
            # Only Pydantic can tell the members of a union of models apart.
            adapter = pydantic.TypeAdapter(annotation)
            dump = functools.partial(adapter.dump_json, warnings="error")
            self._encode = functools.partial(_dump_models, dump, adapter.validate_json, annotation)
            self._decode = adapter.validate_json
        else:
            self._has_post_init = fidelity.has_post_init(annotation)

    def write(self, value: object, into: Payloads, what: str) -> None:
        """Append `value`, after checking that whoever reads it will be able to."""
        try:
            if value is None:
                encoding, data = _NULL, b""
                self._decode(b"null")
            elif isinstance(value, _BINARY):
                encoding, data = _BYTES, bytes(value)
                self._decode_bytes(data)
            else:
                encoding, data = _JSON, self._encode(value)
                if isinstance(again := self._decode(data), _BINARY):  # It was read as base64.
                    raise TypeError(f"expected bytes, not {type(value).__name__}")
                if self._has_post_init:
                    fidelity.check_post_init(again, value, _encode_json)
                if b"null" in data:
                    _refuse_nan(value)
        except _UNFIT as error:
            raise ConversionError(f"{what} cannot be stored: {error}") from None
        if len(data) + _HEADER_BYTES[encoding] > MAX_PAYLOAD_BYTES:
            raise ConversionError(
                f"{what} takes {len(data):,} bytes, and the limit is {MAX_PAYLOAD_BYTES:,}: "
                "store it elsewhere and pass a reference"
            )
        into.payloads.add(data=data).metadata["encoding"] = encoding

    def read(self, payloads: Payloads, what: str) -> Any:
        """The first value. Other SDKs send no payload at all for "nothing"."""
        items = payloads.payloads
        return self.decode(items[0] if items else _NOTHING, what)

    def decode(self, payload: Payload, what: str) -> Any:
        encoding = payload.metadata.get("encoding", b"")
        try:
            if encoding == _JSON:
                return self._decode(payload.data)
            if encoding == _NULL:
                return self._decode(b"null")
            if encoding == _BYTES:
                return self._decode_bytes(payload.data)
        except _UNFIT as error:
            raise ConversionError(f"{what} cannot be read: {error}") from None
        raise ConversionError(f"{what} has the unknown encoding {encoding!r}")

    def _decode_bytes(self, data: bytes) -> Any:
        return msgspec.convert(data, self.annotation, builtin_types=_BINARY)


converter_for: Callable[[Any], Converter] = functools.lru_cache(maxsize=4096)(Converter)
UNTYPED = converter_for(Any)


class Signature:
    """The arguments and result of one function. On the wire, all arguments are positional."""

    def __init__(self, owner: str, signature: inspect.Signature) -> None:
        self._owner = owner
        self._signature = signature
        parameters = signature.parameters.values()
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise DefinitionError(f"{owner} cannot take {parameter}: name each parameter")
        self._arguments = [
            (converter_for(_or_any(each.annotation)), f"argument {each.name!r} of {owner}")
            for each in parameters
        ]
        self._keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        self._required = sum(each.default is each.empty for each in parameters)
        self._result = converter_for(_or_any(signature.return_annotation))
        self._result_name = f"the result of {owner}"

    @classmethod
    def of(cls, owner: str, function: Callable[..., object]) -> Self:
        try:
            signature = inspect.signature(function, eval_str=True)
            routine = inspect.isroutine(function)
            hints = typing.get_type_hints(function, include_extras=True) if routine else {}
        except NameError as error:
            raise DefinitionError(
                f"the annotations of {owner} are needed at run time, but {error}"
            ) from None
        if next(iter(signature.parameters), None) in ("self", "cls"):
            raise DefinitionError(
                f"{owner} is a method: declare a function, and give the worker "
                "`function.implemented_by(instance.method)`"
            )
        parameters = [
            each.replace(annotation=hints.get(each.name, each.annotation))
            for each in signature.parameters.values()
        ]
        result = hints.get("return", signature.return_annotation)
        return cls(owner, inspect.Signature(parameters, return_annotation=result))

    @classmethod
    def of_types(cls, owner: str, arguments: Sequence[object], result: object) -> Self:
        parameters = [
            inspect.Parameter(f"arg{number}", inspect.Parameter.POSITIONAL_ONLY, annotation=each)
            for number, each in enumerate(arguments, 1)
        ]
        return cls(owner, inspect.Signature(parameters, return_annotation=result))

    @property
    def parameters(self) -> list[inspect.Parameter]:
        given = self._signature.parameters.values()
        return [each.replace(annotation=_or_any(each.annotation)) for each in given]

    @staticmethod
    def untyped(owner: str, result: object = Any) -> Signature:
        """For something that is known only by its name, and so may take any arguments."""
        return _Untyped.of_types(owner, (), result)

    def write_arguments(
        self, args: Sequence[object], kwargs: Mapping[str, object] | None, into: Payloads
    ) -> None:
        if kwargs or self._keywords or not self._required <= len(args) <= len(self._arguments):
            try:
                bound = self._signature.bind(*args, **(kwargs or {}))
            except TypeError as error:
                raise DefinitionError(f"{self._owner}: {error}") from None
            bound.apply_defaults()
            args = list(bound.arguments.values())
        for place, value in enumerate(args):
            converter, what = self._arguments[place]
            converter.write(value, into, what)

    def read_arguments(self, payloads: Payloads) -> tuple[list[Any], dict[str, Any]]:
        items = payloads.payloads[:]
        if not self._required <= len(items) <= len(self._arguments):
            raise ConversionError(
                f"{self._owner} takes ({', '.join(self._signature.parameters)}), "
                f"but was given {len(items)} argument(s)"
            )
        values = []
        for place, payload in enumerate(items):
            converter, what = self._arguments[place]
            values.append(converter.decode(payload, what))
        if not self._keywords:
            return values, {}
        split = len(self._arguments) - len(self._keywords)
        return values[:split], dict(zip(self._keywords, values[split:], strict=False))

    def same_arguments(self, recorded: Payloads, given: Payloads) -> bool:
        """Whether both mean the same call today, after fields or defaults have been added."""
        if recorded == given:
            return True
        try:
            old, new = (self._with_defaults(each) for each in (recorded, given))
        except ConversionError:
            return False
        return old == new

    def _with_defaults(self, payloads: Payloads) -> dict[str, Any]:
        args, kwargs = self.read_arguments(payloads)
        bound = self._signature.bind_partial(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def write_result(self, value: object, into: Payloads) -> None:
        self._result.write(value, into, self._result_name)

    def read_result(self, payloads: Payloads) -> Any:
        return self._result.read(payloads, self._result_name)


class _Untyped(Signature):
    def write_arguments(
        self, args: Sequence[object], kwargs: Mapping[str, object] | None, into: Payloads
    ) -> None:
        for number, value in enumerate(args, 1):
            UNTYPED.write(value, into, f"argument {number} of {self._owner}")


def _or_any(annotation: object) -> object:
    if annotation in (typing.NoReturn, typing.Never, inspect.Signature.empty):
        return Any
    return annotation
