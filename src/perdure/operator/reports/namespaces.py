"""Namespaces, and their search attributes."""

from typing import Literal

from perdure.operator.reports import Report

TypeName = Literal["string", "keyword", "int", "double", "bool", "datetime", "keyword_list"]


class NamespaceReport(Report, frozen=True):
    name: str
    description: str
    retention_days: float | None
    status: str = "active"


class NamespaceList(Report, frozen=True):
    namespaces: list[NamespaceReport]


class Attributes(Report, frozen=True):
    system_attributes: dict[str, TypeName]
    custom_attributes: dict[str, TypeName]
