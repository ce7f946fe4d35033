function run(ctx) {
  const [payer, payee, cents] = ctx.params;
  ctx.lock([["Account", payer], ["Account", payee]], () => {
    // Read, then write: without the lock, one of two transfers would be lost.
    for (const [key, change] of [[payer, -cents], [payee, cents]]) {
      const balance = ctx.call_entity("Account", key, "read", {});
      const name = `${ctx.run_id} ${key}`;
      ctx.call_entity("Account", key, "write", { name, balance: balance + change });
    }
  });
  ctx.signal_entity("Account", "fees", "charge", { name: `${ctx.run_id} fee` });
  return cents;
}
