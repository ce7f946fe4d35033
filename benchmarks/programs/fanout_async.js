export async function run(ctx) {
  const steps = Array.from({ length: ctx.params.n }, (_, i) => ctx.call("step", { i }));
  return (await Promise.all(steps)).reduce((total, result) => total + result.i, 0);
}
