"""A stand-in for a slow image service, which refuses more than four requests at once."""

import asyncio

from ripresa import App, CapabilityError

app = App()

slots = asyncio.Semaphore(4)


@app.capability("album.list")
def list_photos(album: str) -> list[str]:
    return [*(f"{album}/{number:02}.jpg" for number in range(1, 12)), f"{album}/notes.txt"]


@app.capability("images.resize", timeout="30s")
async def resize(path: str, width: int) -> str:
    if slots.locked():
        raise CapabilityError("too many requests", type="Overloaded")
    async with slots:
        await asyncio.sleep(0.2)
    if not path.endswith(".jpg"):
        raise CapabilityError(f"{path} is not an image", type="BadImage")
    return path.replace(".jpg", f"-{width}.jpg")
