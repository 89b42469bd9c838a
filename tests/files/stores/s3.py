"""moto's S3 server on loopback. Import the fixtures `s3` and `bucket` to use it."""

import contextlib
import io
import os
import uuid

import pytest
from werkzeug import Response

from tests.files.stores.server import Server

KEY, SECRET = "made-up-key", "made-up-secret"
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def refusal(status, code):
    """An error as S3 words it."""
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
    return Response(body, status, content_type="application/xml")


class Moto(Server):
    def __init__(self):
        from moto.server import create_backend_app

        super().__init__()
        self._moto = create_backend_app("s3")

    def answer(self, request):
        whole = request.environ | {"wsgi.input": io.BytesIO(request.get_data())}
        return Response.from_app(self._moto, whole, buffered=True)


class Bucket:
    def __init__(self, server):
        self.server, self.client, self.name = server, server.client, uuid.uuid4().hex

    def uri(self, path):
        query = f"region=us-east-1&scheme=http&endpoint_override={self.server.address}"
        return f"s3://{KEY}:{SECRET}@{self.name}/{path}?{query}"

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def files(self):
        return [key for key in self.keys() if not key.endswith("/")]

    def allow_only(self, prefix):
        """Act as for a role that is limited to a prefix. Gives the list of refused writes."""
        refused = []

        def policy(request, forward):
            key = request.path.removeprefix(f"/{self.name}")[1:]
            if not (key or request.args.get("prefix", "")).startswith(prefix):
                refused.extend([request.path] * (request.method not in ("GET", "HEAD")))
                return refusal(403, "AccessDenied")
            response = forward()
            hidden = key and response.status_code == 404  # from whoever may not list the bucket
            return refusal(403, "AccessDenied") if hidden else response

        self.server.intercept = policy
        return refused

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)


@contextlib.contextmanager
def serving():
    """The server, while the environment has no settings for any other."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        import boto3

        with Moto().running() as server:
            server.client = boto3.client(
                "s3",
                endpoint_url=f"http://{server.address}",
                region_name="us-east-1",
                aws_access_key_id=KEY,
                aws_secret_access_key=SECRET,
            )
            yield server


@pytest.fixture(scope="module")
def s3():
    with serving() as server:
        yield server


@pytest.fixture
def bucket(s3):
    made = Bucket(s3)
    s3.client.create_bucket(Bucket=made.name)
    s3.requests.clear()
    yield made
    s3.intercept = None
