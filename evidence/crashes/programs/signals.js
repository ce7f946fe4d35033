function run(ctx) {
  const seen = ctx.params;
  if (seen.length === 3) return [seen, ctx.wait_approval({ reason: "all three are in" }).by];
  const item = ctx.wait_signal("item");
  ctx.call("work", { name: `got ${item}`, generation: seen.length });
  return ctx.continue_as_new([...seen, item]);
}
