"""What the tests of the S3 store share."""

import asyncio
import json
from contextlib import asynccontextmanager

from ripresa.store.s3 import connect, lease
from ripresa.store.s3.bucket import Bucket


def runs(test):
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    run.__wrapped__, run.__name__ = test, test.__name__
    return run


@asynccontextmanager
async def opened(url):
    store = await connect(url)
    try:
        yield store
    finally:
        await store.close()


def marker_of(url):
    return json.loads(bytes(Bucket(url).for_objects().get(lease.MARKER).bytes()))
