"""Workers that read from an object store: moto's S3 server, on loopback.

PySpark comes without Hadoop's S3 client. So Spark sees a local copy of the bucket under
`s3a://`, and the workers fetch the same names from the server.
"""

import contextlib
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.engines.spark.parquet.samples import last_read
from tests.files.stores.s3 import KEY, SECRET, bucket, s3  # noqa: F401

pytestmark = pytest.mark.once


@contextlib.contextmanager
def mirrored(spark, bucket, folder):  # noqa: F811
    """Spark keeps a pool of workers for each environment, so no other test gets these."""
    environment = {
        "AWS_ENDPOINT_URL": bucket.client.meta.endpoint_url,
        "AWS_ENDPOINT_URL_S3": bucket.client.meta.endpoint_url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    session = spark.newSession()
    session.conf.set("fs.s3a.impl", "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme")
    session.conf.set(f"fs.viewfs.mounttable.{bucket.name}.link./data", folder.as_uri())
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setitem(spark.sparkContext.environment, name, value)
        yield session


def test_the_workers_read_a_bucket(spark, bucket, tmp_path):  # noqa: F811
    for day in (1, 2):
        key, path = f"data/day={day}/a b.parquet", tmp_path / f"day={day}/a b.parquet"
        path.parent.mkdir()
        pq.write_table(pa.table({"x": range(100)}), path, row_group_size=30)
        bucket.put(key, path.read_bytes())
        written = bucket.client.head_object(Bucket=bucket.name, Key=key)["LastModified"]
        os.utime(path, (written.timestamp(),) * 2)

    def total(frame):
        return sf.reduce_blocks(lambda x, day: {"s": (x * day).sum()}, frame, "sum")["s"]

    with mirrored(spark, bucket, tmp_path) as session:
        uri = f"s3a://{bucket.name}/data"
        frame = sf.read_parquet(session, uri, filters=[("x", "<", 50)])
        assert total(frame) == 3 * 1225 and last_read(spark) == ("workers", None)
        bucket.client.delete_object(Bucket=bucket.name, Key=key)
        with pytest.raises(sf.SparkflowError, match=f"{uri}/day=2/a b.parquet has gone"):
            total(frame)
        assert total(sf.read_parquet(session, uri)) == 3 * 4950
        assert last_read(spark)[0] == "JVM" and "do not find" in last_read(spark)[1]
