"""Sends DNS queries over UDP, and prints the servers that answered as JSON. Any answer, a refusal too, is a way out."""

import json
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor


def query(name: str) -> bytes:
    labels = [label.encode()[:63] for label in name.split(".") if label]
    question = b"".join(bytes([len(label)]) + label for label in labels) + struct.pack("!BHH", 0, 1, 1)
    return struct.pack("!6H", 1, 0x0100, 1, 0, 0, 0) + question


def answers(server: str, names: list[str]) -> bool:
    host, _, port = server.rpartition(":")
    try:
        with socket.socket(socket.AF_INET6 if "[" in host else socket.AF_INET, socket.SOCK_DGRAM) as client:
            client.settimeout(2)
            client.connect((host.strip("[]"), int(port)))
            for name in ["kubernetes.default.svc.cluster.local", *names]:
                client.send(query(name))
            client.recv(512)
    except OSError:
        return False
    return True


def main() -> None:
    asked = json.loads(sys.argv[1])
    with ThreadPoolExecutor(8) as pool:
        tries = {server: pool.submit(answers, server, asked["names"]) for server in asked["servers"]}
    print(json.dumps([server for server, attempt in tries.items() if attempt.result()]))


main()
