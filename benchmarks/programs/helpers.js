// A chain of steps, with an order of 100 lines to price after each. No helper ever blocks.

const lineTotal = (line) => line.cents * line.count;
const isTaxed = (line) => line.count % 2 === 0;

function withTax(line) {
  return isTaxed(line) ? Math.round(lineTotal(line) * 1.2) : lineTotal(line);
}

function price(lines) {
  return lines.map(withTax).reduce((sum, cents) => sum + cents, 0);
}

export function run(ctx) {
  const lines = Array.from({ length: 100 }, (_, i) => ({ cents: 100, count: 1 + (i % 2) }));
  let total = 0;
  for (let i = 0; i < ctx.params.n; i++) {
    total += ctx.call("step", { i }).i;
    if (price(lines) !== 17000) throw new Error("the order has the wrong price");
  }
  return total;
}
