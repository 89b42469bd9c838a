"""A stand-in for Azure Blob Storage with a flat namespace: the parts that the clients use."""

import re
import time
from urllib.parse import unquote, urlsplit

from werkzeug import Response
from werkzeug.http import http_date

from tests.files.stores.server import Server, children

SIGNATURE = "made%2Bup%2Fsignature%3D"


def reply(status, body=b"", **more):
    headers = {
        "ETag": '"1"',
        "Last-Modified": http_date(),
        "x-ms-creation-time": http_date(),
        "x-ms-blob-type": "BlockBlob",
        "x-ms-server-encrypted": "false",
        "x-ms-request-server-encrypted": "false",
        "x-ms-has-immutability-policy": "false",
        "x-ms-has-legal-hold": "false",
        "x-ms-lease-id": "1",
        "x-ms-lease-state": "available",
        "x-ms-lease-status": "unlocked",
    }
    return Response(body, status, headers | more, content_type="application/xml")


def refusal(status, code, message=""):
    body = f"<Error><Code>{code}</Code><Message>{message or code}</Message></Error>"
    return reply(status, body, **{"x-ms-error-code": code})


class Azure(Server):
    def __init__(self):
        super().__init__()
        self.objects, self._blocks, self.copies = {}, {}, []

    def uri(self, path):
        return f"abfs://account@{self.address}/c/{path}?enable_tls=false&sv=1&sig={SIGNATURE}"

    def respond(self, request):
        response = super().respond(request)
        if request.method == "HEAD":  # or a client parses the body that it is not sent
            response.content_type = "text/plain"
        if request.method == "PUT" and "-cpp-" in request.user_agent.string:
            # That client misreads a body after werkzeug's 100 Continue. A header has the code too.
            response.content_type, response.data = "text/plain", b""
        return response

    def answer(self, request):
        name, part = request.path.removeprefix("/account/c")[1:], request.args.get("comp")
        if request.args.get("sig") != "made+up/signature=":
            return refusal(403, "AuthenticationFailed")
        if request.args.get("action") == "getAccessControl":
            return refusal(400, "HierarchicalNamespaceNotEnabled")
        if part == "list":
            return self._list(request.args.get("prefix", ""), request.args.get("delimiter"))
        if not name:
            return reply(201 if request.method == "PUT" else 200)
        if request.method == "PUT" and part != "lease":
            return self._put(request, name, part)
        if name not in self.objects:
            return refusal(404, "BlobNotFound")
        if part == "lease":
            return reply(201 if request.headers["x-ms-lease-action"] == "acquire" else 200)
        if request.method == "DELETE":
            del self.objects[name]
            return reply(202)
        metadata, data, _ = self.objects[name]
        if span := request.headers.get("x-ms-range"):
            first, last = map(int, re.findall(r"\d+", span))
            extent = {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
            return reply(206, data[first : last + 1], **metadata, **extent)
        return reply(200, data, **metadata)

    def _put(self, request, name, part):
        data = request.get_data()
        if part == "block":
            self._blocks[name, request.args["blockid"].encode()] = data
            return reply(201)
        if request.headers.get("If-None-Match") == "*" and name in self.objects:
            return refusal(409, "BlobAlreadyExists")
        if source := request.headers.get("x-ms-copy-source"):
            return self._copy(source, name)
        if part == "blocklist":
            blocks = re.findall(rb"<Latest>(.*?)</Latest>", data)
            data = b"".join(self._blocks[name, block] for block in blocks)
        headers = ((key.lower(), value) for key, value in request.headers)
        metadata = {key: value for key, value in headers if key.startswith("x-ms-meta-")}
        self.objects[name] = metadata, data, time.time()
        return reply(201)

    def _copy(self, source, name):
        """A copy ends with the next of `copies`. Its target is empty unless it has succeeded."""
        address = urlsplit(source)
        found = self.objects.get(unquote(address.path).removeprefix("/account/c/"))
        if found is None or f"sig={SIGNATURE}" not in address.query:
            return refusal(404, "CannotVerifyCopySource")
        status = {"x-ms-copy-status": self.copies.pop(0) if self.copies else "success"}
        data = found[1] if "success" in status.values() else b""
        self.objects[name] = status, data, time.time()
        return reply(202, **status)

    def _list(self, prefix, delimiter):
        names, folders = children(self.objects, prefix, delimiter)
        listed = [f"<BlobPrefix><Name>{folder}</Name></BlobPrefix>" for folder in folders]
        for name in names:
            _, data, written = self.objects[name]
            listed.append(
                f"<Blob><Name>{name}</Name><Properties><BlobType>BlockBlob</BlobType>"
                f"<Last-Modified>{http_date(written)}</Last-Modified>"
                f"<Content-Length>{len(data)}</Content-Length></Properties></Blob>"
            )
        return reply(
            200, f"<EnumerationResults><Blobs>{''.join(listed)}</Blobs></EnumerationResults>"
        )
