"""Reads the records that the SDKs write."""

from __future__ import annotations

from keelmark.sources.source import Source


class Sdk(Source):
    name = "sdk"
