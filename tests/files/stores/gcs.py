"""A stand-in for Google Cloud Storage: the parts of its JSON API that the clients use."""

import contextlib
import datetime
import json
import re
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

from werkzeug import Response

from tests.files.stores.server import Server, children

ROOT = Path(__file__).parents[3]


def reply(body, status=200, **headers):
    return Response(json.dumps(body), status, headers, content_type="application/json")


def refusal(status):
    return reply({"error": {"code": status, "message": f"status {status}"}}, status)


class Gcs(Server):
    def __init__(self):
        super().__init__()
        self.objects, self._uploads = {}, []

    def uri(self, path):
        return f"gs://anonymous@b/{path}?scheme=http&endpoint_override={self.address}"

    def answer(self, request):
        if request.path.startswith("/upload/"):
            return self._upload(request)
        _, listing, name = request.path.partition("/b/b/o")
        if not listing:
            return reply({"name": "b"})
        if not (name := name[1:]):
            options = request.args.get("prefix", ""), request.args.get("delimiter")
            names, folders = children(self.objects, *options)
            if request.args.get("includeTrailingDelimiter") == "true":
                names += [folder for folder in folders if folder in self.objects]
            return reply({"items": [self.objects[name][0] for name in names], "prefixes": folders})
        name, _, target = name.partition("/rewriteTo/b/b/o/")
        if name not in self.objects:
            return refusal(404)
        fields, data = self.objects[name]
        if target:
            self._store({"name": target}, data)
            sizes = dict.fromkeys(("totalBytesRewritten", "objectSize"), f"{len(data)}")
            return reply({"done": True, "resource": self.objects[target][0], **sizes})
        if request.method == "DELETE":
            del self.objects[name]
            return Response(status=204)
        if request.args.get("alt") == "media":
            return Response(data).make_conditional(request, True, len(data))
        return reply(fields)

    def _upload(self, request):
        body, options = request.get_data(), request.args
        if "upload_id" in options:
            fields, data = self._uploads[int(options["upload_id"])]
            data += body
            if request.headers["Content-Range"].endswith("/*"):
                return Response(status=308, headers={"Range": f"bytes=0-{len(data) - 1}"})
            return self._store(fields, bytes(data))
        if options["uploadType"] == "resumable":
            self._uploads.append((json.loads(body or "{}") | options.to_dict(), bytearray()))
            return reply({}, Location=f"{request.base_url}?upload_id={len(self._uploads) - 1}")
        parts = body.split(b"--" + request.mimetype_params["boundary"].encode())[1:3]
        fields, data = (re.split(b"\r\n\r\n", part, maxsplit=1)[1][:-2] for part in parts)
        return self._store(json.loads(fields) | options.to_dict(), data)

    def _store(self, fields, data):
        name, now = fields["name"], datetime.datetime.now(datetime.timezone.utc).isoformat()
        if fields.get("ifGenerationMatch") == "0" and name in self.objects:
            return refusal(412)
        own = {"bucket": "b", "size": f"{len(data)}", "generation": "1", "updated": now}
        self.objects[name] = fields | own | {"timeCreated": now}, data
        return reply(self.objects[name][0])


@contextlib.contextmanager
def apart():
    """The server in a process of its own, since pyarrow starts a read with the GIL held."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, cwd=ROOT, stdin=PIPE, stdout=PIPE, text=True) as process:
        stub = Gcs()
        stub.address = process.stdout.readline().strip()
        yield stub


if __name__ == "__main__":
    with Gcs().running() as server:
        print(server.address, flush=True)
        sys.stdin.read()
