export function run(ctx) {
  const items = [...Array(ctx.params.n).keys()];
  return ctx.map(items, (i) => ctx.call("step", { i }).i).reduce((a, b) => a + b, 0);
}
