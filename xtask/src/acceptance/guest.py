"""The guest as an operator sees it: commands, units and the book."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PATIENCE_S = 120

Json = dict[str, Any]


def attempt(script: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["bash", "-ec", script], capture_output=True, text=True, timeout=PATIENCE_S, check=False
    )


def sh(script: str) -> str:
    done = attempt(script)
    assert done.returncode == 0, f"{script}\nexited {done.returncode}\n{done.stdout[-2000:]}{done.stderr}"
    return done.stdout.strip()


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.1)


def show(unit: str, name: str) -> str:
    return sh(f"systemctl show --value --property={name} '{unit}'")


def write(path: str, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def events(cgroup: str, kind: str) -> list[Json]:
    lines = sh(f"vpnw log '{cgroup}' --json").splitlines()
    return [json.loads(line) for line in lines if f'"type":"{kind}"' in line]


def fields(cgroup: str, kind: str) -> list[Json]:
    return [event["fields"] for event in events(cgroup, kind)]


def verify(cgroup: str, options: str = "") -> None:
    assert sh(f"vpnw verify '{cgroup}' {options}").startswith("intact")


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
