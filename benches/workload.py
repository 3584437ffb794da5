"""Keeps CPython busy in varied C code until perf has recorded enough."""

import json
import re
import time


def fibonacci(n: int) -> int:
    return n if n < 2 else sum(map(fibonacci, (n - 1, n - 2)))


def one_round() -> None:
    records: list[dict[str, str]] = [{"name": f"item{n}", "value": str(n * n)} for n in range(2000)]
    text: str = json.dumps(records)
    sorted(json.loads(text), key=lambda record: record["value"])
    re.findall(r'"item(\d+)"', text)
    fibonacci(10)


deadline: float = time.monotonic() + 120
while time.monotonic() < deadline:
    one_round()
