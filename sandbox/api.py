"""The least Kubernetes client that the node's own helpers need. It works inside the sandbox only."""

import json
import ssl
from http.client import HTTPResponse
from typing import Any
from urllib.request import Request, urlopen

from sandbox.layout import API_CERTIFICATE, API_URL, TOKEN


def request(method: str, path: str, body: object = None, timeout: float = 10) -> HTTPResponse:
    headers = {
        "Authorization": f"Bearer {TOKEN.read_text()}",
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
    }
    message = Request(API_URL + path, None if body is None else json.dumps(body).encode(), headers, method=method)
    response: HTTPResponse = urlopen(
        message, timeout=timeout, context=ssl.create_default_context(cafile=API_CERTIFICATE)
    )
    return response


def send(method: str, path: str, body: object = None) -> Any:
    with request(method, path, body) as response:
        return json.load(response)


def ready() -> bool:
    try:
        request("GET", "/readyz", timeout=2).close()
    except OSError:
        return False
    return True
