"""An office's payroll and mail. They print what real ones would do."""

from ripresa import App

app = App()


@app.capability("payroll.reimburse", at_most_once=True)
def reimburse(employee: str, cents: int) -> None:
    print(f"paid {employee} {cents / 100:.2f}")


@app.capability("mail.send", retry={"attempts": 5})
def send(to: str, text: str) -> None:
    print(f"mail to {to}: {text}")
