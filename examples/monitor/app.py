"""A health check and a pager. A service is down while a file such as `shop.down` exists."""

from pathlib import Path

from ripresa import App

app = App()


@app.capability("health.check", timeout="10s")
def is_up(service: str) -> bool:
    return not Path(f"{service}.down").exists()


@app.capability("pager.alert", retry={"attempts": 10})
def alert(text: str) -> None:
    print(f"ALERT: {text}")
