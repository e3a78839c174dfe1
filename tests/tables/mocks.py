"""Local stand-ins for S3 (moto) and Azure Storage (Azurite), each with one container, `lake`.

Each gives the environment that points a client at it, with keys, so that none looks for a metadata address.
"""

import base64
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

CONTAINER = "lake"
START_SECONDS = 60


@contextmanager
def _server(command, environment=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, str(port)], env=environment, **quiet) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _listens(port):
                assert process.poll() is None and time.monotonic() < deadline, f"{command} did not start"
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def moto():
    import boto3

    with _server([sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port"]) as url:
        key, secret, region = "testing", secrets.token_hex(20), "us-east-1"
        client = boto3.client(
            "s3", region, endpoint_url=url, aws_access_key_id=key, aws_secret_access_key=secret
        )
        client.create_bucket(Bucket=CONTAINER)
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": region,
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def azure_key():
    return base64.b64encode(secrets.token_bytes(32)).decode()


@contextmanager
def azurite(folder):
    from azure.storage.blob import BlobServiceClient

    key = azure_key()
    flags = ["--blobHost", "127.0.0.1", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = ["azurite-blob", *flags, "--location", str(folder), "--blobPort"]
    with _server(command, os.environ | {"AZURITE_ACCOUNTS": f"airline:{key}"}) as url:
        connection = (
            f"DefaultEndpointsProtocol=http;AccountName=airline;AccountKey={key};BlobEndpoint={url}/airline"
        )
        BlobServiceClient.from_connection_string(connection).create_container(CONTAINER)
        yield {"AZURE_STORAGE_CONNECTION_STRING": connection}
