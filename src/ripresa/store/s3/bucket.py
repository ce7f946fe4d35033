"""Parses the URL of an S3 store, makes the clients for it, and explains their errors."""

import os
import re
from datetime import timedelta

from obstore.exceptions import BaseError
from obstore.store import S3Store
from slatedb.uniffi import ObjectStore, ObjectStoreBuilder, ObjectStoreType

from ripresa.protocol.errors import Refused, StoreError, Unreachable

REQUEST_SECONDS = 4.0

_SEGMENT = r"(?!\.\.?(?:/|$))[A-Za-z0-9_.=-]+"
_URL = re.compile(rf"s3://([A-Za-z0-9][A-Za-z0-9_.-]*)((?:/{_SEGMENT})*)/?")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_STATUS = re.compile(r"status code: (\d{3})")
_SOURCES_OF_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE")

_CHECK_CREDENTIALS = "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what they may do"
_ADVICE = {
    "NoSuchBucket": "the bucket does not exist; create it first",
    "RequestTimeTooSkewed": "this machine's clock is far from the object store's; correct it",
    "NotImplemented": "the object store lacks conditional puts, which Ripresa needs",
    **dict.fromkeys(
        ["PermanentRedirect", "AuthorizationHeaderMalformed"], "set AWS_REGION to the bucket's"
    ),
    **dict.fromkeys(["401", "403"], f"access was refused; {_CHECK_CREDENTIALS}"),
}


class Bucket:
    def __init__(self, url: str) -> None:
        match = _URL.fullmatch(url)
        if match is None:  # the error does not quote the URL, which may hold an access key
            raise Refused(
                "an S3 store is s3://BUCKET/PREFIX, in letters, digits and _ . = - /, with no"
                " options: credentials, region and endpoint come from the AWS_* variables"
            )
        if os.getenv("AWS_PROFILE") and not any(map(os.getenv, _SOURCES_OF_CREDENTIALS)):
            # The clients would ignore it, and use the computer's instance role instead.
            raise Refused(
                "an S3 store cannot read AWS_PROFILE; export its credentials first:"
                ' eval "$(aws configure export-credentials --format env)"'
            )
        self.url = url.rstrip("/")
        self.name, self.prefix = match[1], match[2].lstrip("/")
        endpoint = os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or ""
        if endpoint and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[!-~]*)?", endpoint, re.ASCII):
            raise Refused("the S3 endpoint in AWS_ENDPOINT_URL must be http(s)://HOST[:PORT]")
        self._allow_http = endpoint.startswith("http://")
        self._place = f"{self.url} at {endpoint}" if endpoint else self.url

    def for_objects(self) -> S3Store:
        """A client that gives up soon, and leaves trying again to its caller."""
        timeout = timedelta(seconds=REQUEST_SECONDS)
        try:
            return S3Store(
                self.name,
                prefix=self.prefix or None,
                client_options={"allow_http": self._allow_http, "timeout": timeout},
                retry_config={"max_retries": 2, "retry_timeout": timeout / 4},
            )
        except BaseError as error:
            problem = str(error).partition("\n")[0]
        raise Refused(f"the AWS_* variables do not suit {self.url}: {problem}")

    def for_slatedb(self) -> ObjectStore:
        builder = ObjectStoreBuilder.from_env(ObjectStoreType.S3)
        builder.with_config("bucket", self.name)
        builder.with_config("allow_http", str(self._allow_http).lower())
        # A commit is one request, which must be able to end even when it is large.
        builder.with_config("timeout", os.getenv("AWS_TIMEOUT", "120s"))
        return builder.build()

    def explain(self, error: Exception) -> StoreError:
        """Only codes are passed on: the body of an S3 error can quote keys and tokens."""
        if isinstance(error, StoreError):
            return error
        text = str(error)
        status, code = (
            found[1] if (found := pattern.search(text)) else "" for pattern in (_STATUS, _CODE)
        )
        answer = f"{status} {code}".strip()
        if advice := _ADVICE.get(code) or _ADVICE.get(status):
            return StoreError(f"cannot use the store {self.url}: {advice} ({answer})")
        if "redirect" in text:
            return StoreError(f"cannot use the store {self.url}: {_ADVICE['PermanentRedirect']}")
        if status.startswith("4") and status not in ("408", "409", "429"):
            return StoreError(f"cannot use the store {self.url}: it answered {answer}")
        if "/latest/api/token" in text:
            return Unreachable(f"found no credentials for {self.url}: {_CHECK_CREDENTIALS}")
        return self.unreachable(f"it answered {answer}" if answer else "it does not answer")

    def unreachable(self, why: str = "it does not answer") -> Unreachable:
        return Unreachable(f"cannot reach the store {self._place}: {why}")
