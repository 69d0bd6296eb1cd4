"""Reading and writing the names of worker versions, in each form that the protocol has had."""

from temporalio.api.deployment.v1 import WorkerDeploymentOptions, WorkerDeploymentVersion

from perdure.api import enums
from perdure.api.errors import InvalidArgument
from perdure.core import fields
from perdure.core.routing import UNVERSIONED, parts_of, version_of

# The name of "no version" in the deprecated string fields.
LEGACY_UNVERSIONED = "__unversioned__"
NAME_BYTES = 255


def check_deployment_name(name: str) -> str:
    if "." in name or ":" in name:
        raise InvalidArgument(f"the deployment name {name!r} may not contain '.' or ':'")
    return _check_part("deployment_name", name)


def checked(deployment: str, build_id: str) -> str:
    return version_of(check_deployment_name(deployment), _check_part("build_id", build_id))


def of_worker(options: WorkerDeploymentOptions) -> str:
    """A worker may name its build without taking part in versioning."""
    if options.worker_versioning_mode != enums.WORKER_VERSIONING_MODE_VERSIONED:
        return UNVERSIONED
    return checked(options.deployment_name, options.build_id)


def read(message: WorkerDeploymentVersion, legacy: str = "") -> str:
    if message.deployment_name or message.build_id or not legacy:
        return checked(message.deployment_name, message.build_id)
    return read_legacy(legacy)


def read_legacy(text: str) -> str:
    """Read "deployment.build" or "deployment:build"."""
    ends = [text.index(mark) for mark in ".:" if mark in text]
    if not ends:
        raise InvalidArgument(f"the version {text!r} is not of the form <deployment>.<build ID>")
    return checked(text[: min(ends)], text[min(ends) + 1 :])


def put(message: WorkerDeploymentVersion, version: str) -> None:
    """Fill in a message's version field. It stays absent for `UNVERSIONED`."""
    if version:
        message.deployment_name, message.build_id = parts_of(version)


def legacy(version: str) -> str:
    return version.replace(":", ".", 1) or LEGACY_UNVERSIONED


def _check_part(name: str, text: str) -> str:
    fields.check_id(name, text)
    if text.startswith("__"):
        raise InvalidArgument(f"{name} may not start with '__'")
    if (size := len(text.encode())) > NAME_BYTES:
        raise InvalidArgument(f"{name} is {size} bytes long; the limit is {NAME_BYTES}")
    return text
