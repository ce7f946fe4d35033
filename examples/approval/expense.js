// Pay an expense claim. A large one needs a manager's approval, within a deadline.

const SMALL_CENTS = 10_000;

export function run(ctx) {
  const { employee, cents, deadline = "3d" } = ctx.params;
  if (cents > SMALL_CENTS) {
    try {
      const reason = `${employee} claims ${(cents / 100).toFixed(2)}`;
      ctx.wait_approval({ reason, timeout: deadline });
    } catch (error) {
      if (error.name !== "Rejected" && error.name !== "TimeoutError") throw error;
      const why = error.name === "Rejected" ? error.message : "not answered in time";
      ctx.call("mail.send", { to: employee, text: `Your claim was ${why}.` });
      return { paid: false, why };
    }
  }
  ctx.call("payroll.reimburse", { employee, cents });
  return { paid: true };
}
