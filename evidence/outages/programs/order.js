const CAPABILITIES = ["step", "left", "right"];

function run(ctx) {
  const names = ["step", "left", "right", "step"];
  const step = (number) => ctx.call(names[number], { number, seconds: ctx.params.seconds });
  const attempts = [step(0), step(1)];
  const item = ctx.wait_signal("item");
  ctx.call_entity("Ledger", ctx.params.ledger, "enter", { name: `by ${ctx.run_id}` });
  ctx.sleep(0.05);
  return { item, attempts: [...attempts, step(2), step(3)] };
}
