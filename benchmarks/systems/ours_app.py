from ripresa import App

app = App()
executed = [0]


@app.capability("step")
async def step(i: int) -> dict[str, int]:
    executed[0] += 1
    return {"i": i}


threaded_app = App()


@threaded_app.capability("step")
def blocking_step(i: int) -> dict[str, int]:
    return {"i": i}


@app.entity
class Counter:
    value: int = 0

    async def add(self, amount: int) -> int:
        self.value += amount
        return self.value
