from contextlib import asynccontextmanager

from fastapi import FastAPI

from ripresa import open_project

from .db import Base, engine
from .routes import router


@asynccontextmanager
async def lifespan(api: FastAPI):
    Base.metadata.create_all(engine)
    async with open_project() as rt:
        yield {"rt": rt}


api = FastAPI(lifespan=lifespan)
api.include_router(router)
