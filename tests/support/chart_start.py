"""A start script like a Helm chart's: a member that finds itself removed adds itself again, with an empty disk."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen


def join_again(peer_url):
    def call(path, token="", **body):
        url = f"{peer_url.replace(':2380', ':2379')}/v3/{path}"
        return json.load(urlopen(Request(url, json.dumps(body).encode(), {"Authorization": token}), timeout=2))

    token = call("auth/authenticate", name="root", password=os.environ["ROOT_PASSWORD"])["token"]
    if all(member["peerURLs"] != [own_url] for member in call("cluster/member/list", token)["members"]):
        members = call("cluster/member/add", token, peerURLs=[own_url])["members"]
        shutil.rmtree(os.environ["ETCD_DATA_DIR"])
        pairs = (f"{member.get('name') or os.environ['ETCD_NAME']}={member['peerURLs'][0]}" for member in members)
        os.environ |= {"ETCD_INITIAL_CLUSTER": ",".join(pairs), "ETCD_INITIAL_CLUSTER_STATE": "existing"}


own_url = os.environ["ETCD_INITIAL_ADVERTISE_PEER_URLS"]
for pair in os.environ["ETCD_INITIAL_CLUSTER"].split(",") if Path(os.environ["ETCD_DATA_DIR"]).exists() else ():
    with suppress(OSError):
        join_again(pair.partition("=")[2])
os.execv("/opt/etcd/3.5/etcd", ["etcd"])
