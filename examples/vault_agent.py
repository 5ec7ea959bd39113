#!/usr/bin/env python3
"""An agent that records each of its decisions, and a planner that lets anyone replay them.

vpnw guard --ledger vault.ledger -- python3 examples/vault_agent.py
vpnw decisions vault.ledger
vpnw replay vault.ledger -- python3 examples/vault_agent.py plan
"""

import json
import os
import socket
import sys
from typing import Any

Json = dict[str, Any]

CHAIN = "base"
WALLET = "0x52908400098527886E0F7030069857D2E4169EE7"
# Made-up quotes. Rates are in basis points, and amounts are strings so that no digit is rounded.
QUOTES: list[Json] = [
    {"pool": "north", "token": "USDC", "yield_bp": 520, "cost_bp": 90, "idle": "2500000000"},
    {"pool": "south", "token": "USDC", "yield_bp": 110, "cost_bp": 95, "idle": "1250000000"},
    {"pool": "north", "token": "USDC", "yield_bp": 480, "cost_bp": 60, "idle": "1250000000"},
]
EDGE_MIN_BP = 50


def plan(inputs: Json) -> Json:
    """The plan depends on the inputs alone: no clock, no chance, no network."""
    edge = inputs["yield_bp"] - inputs["cost_bp"]
    amount = int(inputs["idle"]) // 2 if edge >= EDGE_MIN_BP else 0
    return {"pool": inputs["pool"], "amount": str(amount), "edge_bp": edge}


class Door:
    """One line out, one line back. A receipt means that the record is on the disk."""

    def __init__(self, path: str) -> None:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(path)
        self.stream = connection.makefile("rw", encoding="utf-8")

    def send(self, record: Json) -> Json:
        self.stream.write(json.dumps(record) + "\n")
        self.stream.flush()
        reply: Json = json.loads(self.stream.readline() or '{"error": "the recorder hung up"}')
        if "error" in reply:
            sys.exit(f"not recorded: {reply['error']}")
        return reply


def run(door: Door) -> None:
    door.send({"who": "vault-agent", "what": "run.begin", "agent": "vault", "data": {"quotes": len(QUOTES)}})
    for inputs in QUOTES:
        chosen = plan(inputs)
        acts = chosen["amount"] != "0"
        receipt = door.send(
            {
                "chain": CHAIN,
                "wallet": WALLET,
                "agent": "vault",
                "inputs": inputs,
                "plan": chosen,
                "verdict": "executed" if acts else "declined",
                "acted": acts,
                "action": "allocate" if acts else None,
                "reason": f"the edge is {'at least' if acts else 'below'} {EDGE_MIN_BP} bp",
                "net_edge": chosen["edge_bp"] / 10_000,
            }
        )
        print(f"{'allocated to' if acts else 'declined'} {chosen['pool']}: {receipt['run']}:{receipt['n']}")


if __name__ == "__main__":
    if sys.argv[1:] == ["plan"]:
        json.dump(plan(json.load(sys.stdin)), sys.stdout)
    else:
        run(Door(os.environ.get("VPNW_SOCKET") or sys.exit("no VPNW_SOCKET; run this under `vpnw guard`")))
