async function run(ctx) {
  async function branch(n) {
    const doubled = await ctx.call("work", { name: `double ${n}`, value: 2 * n });
    return await ctx.call("work.limited", { name: `add ${n}`, value: doubled + 1 });
  }

  const mapped = await ctx.map([0, 1, 2], branch, { limit: 2 });
  const before = ctx.now();
  const [, beside] = await Promise.all([
    ctx.sleep(0.01),
    ctx.call("work", { name: "beside", value: "b" }),
  ]);
  const slept = ctx.now() - before > 0.009;
  const winner = await ctx.race([
    () => ctx.sleep("1h"),
    () => ctx.call("work", { name: "quick", value: "q" }),
  ]);
  return [mapped, beside, slept, winner];
}
