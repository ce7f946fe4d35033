export async function run(ctx) {
  let total = 0;
  for (let i = 0; i < ctx.params.n; i++) total += (await ctx.call("step", { i })).i;
  return total + (await ctx.wait_signal("go"));
}
