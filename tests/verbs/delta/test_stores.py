"""Tables on an object store, which is moto's S3 server on loopback, and their credentials."""

import logging
import traceback

import pytest
from werkzeug import Response

import sparkflow as sf
from sparkflow.errors import BadValueError, StorageError
from tests.files.stores.s3 import KEY, SECRET, bucket, refusal, s3  # noqa: F401
from tests.verbs.delta import tables
from tests.verbs.write import tally
from tests.verbs.write.tally import ids

pytestmark = pytest.mark.once


def _is_commit(request):
    return request.method == "PUT" and "/_delta_log/" in request.path


def test_a_table_in_a_bucket(bucket):  # noqa: F811
    out, options = bucket.uri("a table"), {"partition_by": "twice"}
    tables.write(tally.tally(), ids(1, 2), out, **options)

    def without_answer(request, forward):
        response = forward()
        return refusal(400, "RequestTimeout") if _is_commit(request) else response

    bucket.server.intercept = without_answer
    tables.write(tally.tally(), ids(3), out, mode="append", **options)
    tables.assert_holds(out, [1, 2, 3])
    assert not [key for key in bucket.files() if key.endswith(".staged")]


def test_the_environment_gives_the_credentials(bucket, monkeypatch):  # noqa: F811
    for name, value in {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    sf.write(ids(1), bucket.uri("t").replace(f"{KEY}:{SECRET}@", ""), format="delta")
    assert tables.column(bucket.uri("t")) == [1]


@pytest.mark.parametrize("refused", [_is_commit, lambda request: "_delta_log" in request.url])
def test_no_secret_reaches_a_message_or_a_log(bucket, refused, caplog, capfd):  # noqa: F811
    def echoing(request, forward):
        is_ours = "object_store" in request.user_agent.string and refused(request)
        return Response(f"<Error>{KEY} {SECRET}</Error>", 403) if is_ours else forward()

    bucket.server.intercept = echoing
    caplog.set_level(logging.DEBUG, "sparkflow")
    with pytest.raises(StorageError, match=f"Delta table s3://{bucket.name}/t: .*403") as raised:
        sf.write(ids(1), bucket.uri("t"), format="delta")
    shown = "".join([*traceback.format_exception(raised.value), caplog.text, *capfd.readouterr()])
    assert KEY not in shown and SECRET not in shown and raised.value.__context__ is None


def test_options_for_another_store_raise_without_showing(bucket):  # noqa: F811
    """Nothing is sent, but the endpoint is this server's all the same."""
    uri = f"gs://anonymous@b/t?scheme=http&endpoint_override={bucket.server.address}"
    with pytest.raises(BadValueError, match="has a login or options") as raised:
        sf.write(ids(1), uri, format="delta")
    assert bucket.server.address not in str(raised.value) and not bucket.server.requests
