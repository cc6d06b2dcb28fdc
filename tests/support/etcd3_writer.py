"""An ordinary application, on the etcd3 package: `python etcd3_writer.py HOST DIRECTORY`.

It prints each key that etcd has acknowledged. After an error it connects again, with the files as they are then.
"""

import sys
import time
from contextlib import suppress
from itertools import count

import etcd3
import grpc

host, directory = sys.argv[1:]
files = {"ca_cert": f"{directory}/ca.crt", "cert_cert": f"{directory}/tls.crt", "cert_key": f"{directory}/tls.key"}
numbers = count()
while True:
    with suppress(grpc.RpcError, etcd3.Etcd3Exception), etcd3.client(host, timeout=5, **files) as client:
        for number in numbers:
            time.sleep(0.2)
            client.put(f"app/{number}", "value")
            print(f"app/{number}", flush=True)
