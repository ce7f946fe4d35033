"""A stand-in for a language model. Put a real client in its place."""

from ripresa import App

app = App()


@app.capability("model.reply", retry={"attempts": 3}, timeout="2m")
async def reply(transcript: list[dict[str, str]]) -> str:
    *earlier, latest = [turn["text"] for turn in transcript if turn["role"] == "user"]
    if not earlier:
        return f"Tell me more about {latest!r}."
    return f"How does {latest!r} bear on {earlier[-1]!r}?"
