"""Sends OTLP requests over HTTP to the one endpoint that the user named."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from http.client import responses
from urllib.parse import unquote

import httpx2

from keelmark import __version__
from keelmark.export.telemetry.entries import Blocks
from keelmark.outbound import (
    ESCAPING,
    NO_ANSWER,
    Client,
    UnavailableError,
    has_stray_at,
    shown_url,
    without_credentials,
)
from keelmark.proof.errors import KeelmarkError

TIMEOUT_SECONDS = 30

_PASSING_TROUBLE = (NO_ANSWER, 429, 502, 503, 504)
_CONTENT_TYPES = {"json": "application/json", "protobuf": "application/x-protobuf"}
_HEADER = re.compile(r"\s*([\w.-]+)\s*[=:]\s*([!-~](?:[ -~]*[!-~])?)\s*", re.ASCII)
_ADVICE = {
    401: "give its credentials with --header or $OTEL_EXPORTER_OTLP_HEADERS",
    403: "give its credentials with --header or $OTEL_EXPORTER_OTLP_HEADERS",
    404: "give the whole URL for traces, which usually ends in /v1/traces",
    415: "try the other --encoding",
}


class Collector:
    """A URL with no path gets the usual /v1/traces. A redirect is not followed, since it names another endpoint."""

    def __init__(self, endpoint: str, encoding: str, headers: Iterable[str] = ()) -> None:
        self._url = str(_traces_url(endpoint))
        self.name = shown_url(self._url)
        self._encoding = encoding
        self._headers = httpx2.Headers({"user-agent": f"keelmark/{__version__}"})
        listed = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_HEADERS") or os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", "")
        for header in [*(unquote(each) for each in listed.split(",") if each.strip()), *headers]:
            parts = _HEADER.fullmatch(header)
            if not parts:
                raise KeelmarkError("a header must be NAME=VALUE, on one line and in ASCII")
            self._headers[parts[1]] = parts[2]
        self._headers["content-type"] = _CONTENT_TYPES[encoding]

    def send(self, requests: Blocks) -> int:
        """Returns the number of spans. Raises unless every one was accepted."""
        sent, client = 0, Client(TIMEOUT_SECONDS, retry_on=_PASSING_TROUBLE)
        for count, request in requests:
            if trouble := self._post(client, request):
                raise KeelmarkError(f"{self.name} {trouble}. Spans accepted before that: {sent:,}")
            sent += count
        return sent

    def _post(self, client: Client, request: bytes) -> str:
        """What went wrong, if anything."""
        try:
            status, headers, body = client.send("POST", self._url, self._headers, request)
        except UnavailableError as error:
            return f"could not be reached for OTLP over HTTP: {error}"
        if 200 <= status < 300:
            return self._refusal(headers.get("content-type", ""), body)
        return "; ".join(filter(None, (f"answered {status} {responses.get(status, '')}".strip(), _ADVICE.get(status))))

    def _refusal(self, content_type: str, body: bytes) -> str:
        """A collector that drops some of the spans still answers 200, and says so in the body."""
        if "html" in content_type and body:
            return f"answered with a web page; {_ADVICE[404]}"
        count, message = 0, ""
        if "json" in content_type or self._encoding == "json":
            with suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
                partial = json.loads(body)["partialSuccess"]
                count, message = int(partial["rejectedSpans"]), str(partial.get("errorMessage", ""))
        else:
            from google.protobuf.message import DecodeError
            from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

            with suppress(DecodeError):
                partial = ExportTraceServiceResponse.FromString(body).partial_success
                count, message = partial.rejected_spans, partial.error_message
        message = without_credentials(message, self._url, self._headers)
        return f"rejected {count:,} of the spans: {message[:300] or 'it gave no reason'}" if count else ""


def _traces_url(endpoint: str) -> httpx2.URL:
    if has_stray_at(endpoint):
        raise KeelmarkError(f"the endpoint has an @ after its host. {ESCAPING}")
    with suppress(httpx2.InvalidURL, UnicodeError):
        url = httpx2.URL(endpoint)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 1 << 16:
            return url.copy_with(path="/v1/traces") if url.path == "/" else url
    raise KeelmarkError("the endpoint must be an http or https URL, such as http://localhost:4318")
