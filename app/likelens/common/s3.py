"""Objects in S3, or in any store that speaks its protocol. Only here: boto3."""

import os
import posixpath
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Self

from cachetools import TTLCache, cached

from likelens.common.extras import require_extra
from likelens.errors import InvalidInput, Unavailable

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

CONNECTIONS = 32
CREDENTIALS_SECONDS = 300  # after which a credentials file is read again
CHECK_CREDENTIALS = "Check the AWS_ variables, and that their policy allows it."
ADVICE = {"NoSuchBucket": "There is no such bucket.", "NoSuchKey": "There is no such object."}


def is_s3(source: object) -> bool:
    return isinstance(source, str) and source[:5].lower() == "s3://"


@dataclass(frozen=True)
class S3Path:
    """An object, or a prefix that stands for a folder."""

    bucket: str
    key: str

    @classmethod
    def parse(cls, url: str) -> Self:
        bucket, _, key = url[len("s3://") :].partition("/")
        if not re.fullmatch(r"[\w.-]{1,255}", bucket, re.ASCII) or re.search("[\0\ud800-\udfff]", key):
            # It is not quoted, as it may hold a secret.
            raise InvalidInput("invalid_url", "Write s3://BUCKET/PATH, and give credentials in the AWS_ variables.")
        return cls(bucket, key)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}" if self.key else f"s3://{self.bucket}"

    def __truediv__(self, relative: str) -> S3Path:
        return S3Path(self.bucket, posixpath.normpath(posixpath.join(f"/{self.key}", relative)).lstrip("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2] if self.key else self.bucket

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix if self.key else ""

    @property
    def parent(self) -> S3Path:
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    def absolute(self) -> Self:
        """As for `pathlib.Path`."""
        return self

    def objects(self, deep: bool) -> Iterator[tuple[str, int, str]]:
        """The name under this prefix, the size and the ETag of each object."""
        prefix = f"{self.key}/" if self.key else ""
        with self._asking("list") as client:
            pages = client.get_paginator("list_objects_v2")
            options: dict[str, Any] = {} if deep else {"Delimiter": "/"}
            for page in pages.paginate(Bucket=self.bucket, Prefix=prefix, **options):
                for each in page.get("Contents", ()):
                    if not each["Key"].endswith("/"):  # consoles make such objects to show empty folders
                        yield each["Key"].removeprefix(prefix), each["Size"], each["ETag"].strip('"')

    def read(self, check_size: Callable[[int], None]) -> bytes:
        with self._asking("read") as client:
            reply = client.get_object(Bucket=self.bucket, Key=self.key)
            with closing(reply["Body"]) as body:
                check_size(reply["ContentLength"])
                return body.read()

    def download(self, target: Path, watch: Callable[[], None] = lambda: None) -> None:
        with self._asking("read") as client:
            body = client.get_object(Bucket=self.bucket, Key=self.key)["Body"]
            with closing(body), target.open("wb") as file:
                for chunk in body.iter_chunks(2**20):
                    watch()
                    file.write(chunk)

    def check_writable(self) -> None:
        """Raise for what can be known without asking, before any work is spent on the content."""
        if not self.key or self.key.endswith("/"):
            raise InvalidInput("invalid_request", f"Add a file's name to {self}.")
        with self._asking("write"):
            pass

    def upload(self, source: Path) -> None:
        """An earlier object of that name is replaced only by the whole new one."""
        with self._asking("write") as client, source.open("rb") as file:
            client.upload_fileobj(file, self.bucket, self.key)

    @contextmanager
    def _asking(self, verb: str) -> Iterator[S3Client]:
        """Only the kind of a failure is passed on, since its text can quote a key or an endpoint's password."""
        require_extra("s3", "boto3", "S3")
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield _client(*sorted(each for each in os.environ.items() if each[0].startswith("AWS_")))
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "an error")
            advice = ADVICE.get(code, CHECK_CREDENTIALS)
            raise InvalidInput("s3_refused", f"Cannot {verb} {self}: S3 answered {code}. {advice}") from None
        except (BotoCoreError, ValueError) as error:
            problem = f"Cannot {verb} {self}: {type(error).__name__}. Check the network and the AWS_ variables."
            raise Unavailable("s3_unreachable", problem) from None


@cached(TTLCache(1, CREDENTIALS_SECONDS), condition=threading.Condition())
def _client(*variables: tuple[str, str]) -> S3Client:
    import boto3
    import botocore.session
    from botocore.config import Config

    session = botocore.session.get_session()
    if dict(variables).get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        session.get_component("credential_provider").remove("iam-role")  # it calls an address that nobody named
    if session.get_credentials() is None:
        raise Unavailable(
            "s3_no_credentials",
            "S3 needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. "
            "For an EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false.",
        )
    config = Config(max_pool_connections=CONNECTIONS, connect_timeout=10, retries={"mode": "standard"})
    return boto3.Session(botocore_session=session).client(
        "s3", dict(variables).get("AWS_REGION") or None, config=config
    )
