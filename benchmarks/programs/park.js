export function run(ctx) {
  let total = 0;
  for (let i = 0; i < ctx.params.n; i++) total += ctx.call("step", { i }).i;
  return total + ctx.wait_signal("go");
}
