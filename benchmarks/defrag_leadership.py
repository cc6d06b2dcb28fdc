"""Does moving leadership away before the leader's defrag help the clients of the other members?

Run it from the checkout: python -m benchmarks.defrag_leadership [MINOR [MEGABYTES [ROUNDS]]]
"""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

import grpc
from aetcd import rpc

from tests.support.etcd import etcd_cluster
from tests.support.waiting import eventually


def longest_gap(call, stop):
    """The longest time without a good answer, for a client that calls every 10 ms."""
    longest, last = 0, time.monotonic()
    while not stop.wait(0.01):
        with suppress(grpc.RpcError):
            call()
            longest, last = max(longest, time.monotonic() - last), time.monotonic()
    return max(longest, time.monotonic() - last)


def status(member):
    return member.maintenance.Status(rpc.StatusRequest())


def one_round(members, move):
    leader = eventually(lambda: next((m for m in members if status(m).leader == status(m).header.member_id), None))
    heir, witness = (member for member in members if member is not leader)
    renewal = rpc.LeaseKeepAliveRequest(ID=witness.leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=60)).ID)
    calls = (lambda: witness.put(b"key"), lambda: next(witness.leases.LeaseKeepAlive(iter([renewal]))))
    stop = Event()
    with ThreadPoolExecutor() as pool:
        gaps = [pool.submit(longest_gap, call, stop) for call in calls]
        try:
            time.sleep(0.5)
            if move:
                leader.maintenance.MoveLeader(rpc.MoveLeaderRequest(targetID=status(heir).header.member_id))
            started = time.monotonic()
            leader.maintenance.Defragment(rpc.DefragmentRequest())
            seconds = time.monotonic() - started
            time.sleep(0.5)
        finally:
            stop.set()
    return seconds, *(gap.result() for gap in gaps)


def main(minor="3.6", megabytes=200, rounds=10):
    flags = ["--unsafe-no-fsync=false"]
    with tempfile.TemporaryDirectory() as scratch, etcd_cluster(Path(scratch), minor, 3, flags) as members:
        for batch in range(int(megabytes) * 4):
            puts = [rpc.PutRequest(key=b"%d/%d" % (batch, n), value=os.urandom(2000)) for n in range(125)]
            members[0].kv.Txn(rpc.TxnRequest(success=[rpc.RequestOp(request_put=put) for put in puts]))
        print(f"etcd {status(members[0]).version}, {status(members[0]).dbSize / 1e6:.0f} MB; median (worst) seconds")
        results = {False: [], True: []}
        for move in [False, True] * int(rounds):
            results[move].append(one_round(members, move))
    print("| Leadership | Defrag | Longest write gap | Longest renewal gap |\n|---|---|---|---|")
    for move, rows in results.items():
        cells = (f"{statistics.median(column):.2f} ({max(column):.2f})" for column in zip(*rows, strict=True))
        print(f"| {'moved first' if move else 'kept'} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
