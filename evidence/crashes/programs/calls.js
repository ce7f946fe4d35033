function run(ctx) {
  const token = ctx.call("work", { name: "first", value: ctx.uuid() });
  const retry = { attempts: 3, backoff: 0.002 };
  const echo = ctx.call("work", { name: "flaky", value: token, fails: 2 }, { retry });
  let failure;
  try {
    ctx.call("work", { name: "hopeless", fails: 99 }, { retry });
  } catch (error) {
    failure = error.type;
  }
  try {
    ctx.call("work.once", { name: "mail" });
    ctx.call("work", { name: "sent" });
  } catch (error) {
    if (error.name !== "OutcomeUnknown") throw error;
    ctx.call("work", { name: "unsure" });
  }
  return [echo === token, failure];
}
