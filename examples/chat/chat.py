"""A conversation. Its memory is a local variable, which outlives every process."""

from ripresa.program import AsyncContext


async def run(ctx: AsyncContext):
    transcript = []
    while True:
        try:
            request = await ctx.wait_request("say", timeout="30d")
        except TimeoutError:
            return transcript
        if request["payload"] == "bye":
            await ctx.reply(request, "Goodbye.")
            return transcript
        transcript.append({"role": "user", "text": request["payload"]})
        answer = await ctx.call("model.reply", {"transcript": transcript})
        transcript.append({"role": "assistant", "text": answer})
        await ctx.reply(request, answer)
