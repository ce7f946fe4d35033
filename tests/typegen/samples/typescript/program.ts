// tsc must report each line that is marked wrong, and no other.

import type { AsyncContext, Context } from "./ripresa.js";
import type * as untyped from "./untyped.js";

export function run(ctx: Context): number {
  const order = ctx.call("orders.get", { id: "o-7" }, { timeout: "3s" });
  ctx.call("orders.put", { order });
  ctx.call("orders.put", { order: { id: "o-8", cents: 5, states: ["new", "paid"] }, note: "" });
  const value = { "content-type": "", 'a "b"\n': 1, é: true, new: 1, "1st": 1 };
  const kind: string = ctx.call("1/odd-name:é", { value })["content-type"];
  ctx.call("anything").whatever;
  ctx.call<string[]>("anything", {}).push(kind);
  ctx.map(["a"], (id) => ctx.call("orders.get", { id }), { settle: true })[0].message;
  ctx.signal_entity("Account", "alice", "add", { cents: order.parent?.cents ?? 0 });

  ctx.call("orders.gte", { id: "o-7" }); // wrong capability
  ctx.call("orders.get", { id: 7 }); // wrong argument
  ctx.call("orders.get", { id: "o-7", more: 1 }); // wrong argument
  ctx.call("orders.get"); // wrong argument
  ctx.call("anything", { more: 1 }); // wrong argument
  ctx.call("orders.put", { order: { ...order, states: ["lost"] } }); // wrong argument
  ctx.call("orders.get", { id: "o-7" }, { timout: 3 }); // wrong option
  ctx.call_entity("Account", "alice", "take", { cents: 1 }); // wrong operation
  ctx.log(order.cent); // wrong field
  ctx.log(order.parent.id); // wrong field, since it may be null
  ctx.map(["a"], (id) => ctx.call("orders.get", { id }))[0].cent; // wrong field
  ctx.wait_signal<{ by: string }>("paid").bye; // wrong field
  return ctx.call_entity("Account", "alice", "add", { cents: 5 });
}

export async function awaiting(ctx: AsyncContext): Promise<string> {
  const orders = await ctx.map(["a"], async (id) => ctx.call("orders.get", { id }));
  ctx.call("orders.get", { id: "o-7" }).cents; // wrong field, since it is not awaited
  return orders[0].cents; // wrong result
}

export async function withoutAnApp(ctx: untyped.AsyncContext): Promise<string> {
  const { id, cents } = await ctx.call("any.name", { any: 1 });
  (await ctx.call<{ id: string }>("any.name")).di; // wrong field
  return id + cents + (await ctx.call("any.name")).field;
}
