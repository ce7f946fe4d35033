// Refund each order that came back, and tell its customer.

export async function run(ctx) {
  const refunded = [];
  let cents = 0;
  for (const order_id of ctx.params.orders) {
    const order = await ctx.call("orders.get", { order_id });
    if (!order.returned) {
      ctx.log(`${order_id} has not come back; no refund`);
      continue;
    }
    const receipt = await ctx.call("bank.refund", { order_id, cents: order.cents });
    const text = `Your refund is on its way (${receipt}).`;
    await ctx.call("mail.send", { order_id, to: order.customer, text });
    refunded.push(order_id);
    cents += order.cents;
  }
  return { refunded, cents };
}
