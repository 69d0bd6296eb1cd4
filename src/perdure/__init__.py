"""Perdure, a durable workflow engine."""
