#!/usr/bin/env python3
"""Runs a command beside a fresh broker on loopback, whose retries and checks take seconds.

Usage: tests/with_broker.py halfmoon|secured|tls-only|apache COMMAND...

The command finds the broker in NAMESRV_ADDR and BROKER_ADDR, and which it is in BROKER.
`secured` is a Halfmoon that has users, and gives the command one in ACCESS_KEY and SECRET_KEY.
`tls-only` is the same, but refuses plain text.
Halfmoon's gRPC port and HTTP API are in GRPC_ADDR and API_ADDR.
"""

import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BINARY = ROOT / os.environ.get("HALFMOON_BIN", "target/debug/halfmoon")
HOST = "127.0.0.1"
DELAY_LEVELS = "1s 4s" + " 1s" * 16
PORTS = 6


def free_ports() -> range:
    """Finds neighbouring ports, since a broker also takes those beside its own."""
    while True:
        first = random.randrange(20_000, 30_000)
        ports = range(first, first + PORTS)
        with suppress(OSError), ExitStack() as held:
            for port in ports:
                held.enter_context(socket.create_server((HOST, port)))
            return ports


def add_users(folder: str) -> None:
    """Its user may create topics and groups, but is no administrator."""

    def user(*arguments: str) -> str:
        command = [str(BINARY), "user", *arguments, f"--data-dir={folder}"]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    user("add", "root", "--admin")
    os.environ["ACCESS_KEY"], os.environ["SECRET_KEY"] = "tests", user("add", "tests")
    user("grant", "tests", "administer", "--topic=*", "--group=*")
    user("grant", "tests", "observe", "--everything")


def start_halfmoon(
    folder: str, namesrv: int, http: int, grpc: int, broker: int, tls: str
) -> subprocess.Popen[str]:
    ports = [f"--namesrv-port={namesrv}", f"--broker-port={broker}", f"--http-port={http}"]
    ports += [f"--grpc-port={grpc}", f"--tls={tls}"]
    waits = ["--first-check=2s", "--check-interval=3s", f"--delay-levels={DELAY_LEVELS}"]
    process = subprocess.Popen(
        [BINARY, "serve", f"--data-dir={folder}", f"--listen={HOST}", *ports, *waits],
        env={key: value for key, value in os.environ.items() if not key.startswith("HALFMOON_")},
        text=True,
    )
    while process.poll() is None:
        with suppress(ConnectionRefusedError), socket.create_connection((HOST, namesrv)):
            return process
        time.sleep(0.05)
    sys.exit("Halfmoon did not start")


def start_apache(folder: str, namesrv: int, broker: int) -> subprocess.Popen[str]:
    settings = [
        "transactionTimeOut=2000",
        "transactionCheckInterval=3000",
        "transactionOpBatchInterval=100",
        f"messageDelayLevel={DELAY_LEVELS}",
        "enablePropertyFilter=true",
        "brokerFastFailureEnable=false",
    ]
    process = subprocess.Popen(
        [ROOT / "scripts/apache-rocketmq", "5", folder, str(namesrv), str(broker), *settings],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    if process.stdout and process.stdout.readline() == "ready\n":
        return process
    sys.exit("Apache RocketMQ did not start")


def main(arguments: list[str]) -> int:
    if len(arguments) < 2 or arguments[0] not in ("halfmoon", "secured", "tls-only", "apache"):
        sys.exit(__doc__)
    namesrv, http, _vip, grpc, broker, _replication = free_ports()
    os.environ["BROKER"] = "apache" if arguments[0] == "apache" else "halfmoon"
    os.environ["NAMESRV_ADDR"] = f"{HOST}:{namesrv}"
    os.environ["BROKER_ADDR"] = f"{HOST}:{broker}"
    os.environ["GRPC_ADDR"] = f"{HOST}:{grpc}"
    os.environ["API_ADDR"] = f"{HOST}:{http}"
    with tempfile.TemporaryDirectory() as folder:
        if arguments[0] in ("secured", "tls-only"):
            add_users(folder)
        if os.environ["BROKER"] == "halfmoon":
            tls = "required" if arguments[0] == "tls-only" else "optional"
            process = start_halfmoon(folder, namesrv, http, grpc, broker, tls)
        else:
            process = start_apache(folder, namesrv, broker)
        try:
            return subprocess.call(arguments[1:])
        finally:
            process.terminate()
            process.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
