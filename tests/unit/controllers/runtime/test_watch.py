from controllers.runtime.watch import Watch


def test_late_events_of_a_deleted_cluster_do_not_drop_its_successor():
    told = []
    watch = Watch(None, None, None, (), lambda _, cluster: told.append(cluster and cluster.uid), None, None)
    events = [
        ("ADDED", "old", 1),
        ("ADDED", "new", 4),
        ("MODIFIED", "old", 2),
        ("DELETED", "old", 3),
        ("DELETED", "new", 5),
    ]
    for type, uid, version in events:
        metadata = {"name": "main", "namespace": "ns", "uid": uid, "generation": 1, "resourceVersion": str(version)}
        watch.deliver("EtcdCluster", type, {"metadata": metadata})
    assert told == ["old", "new", None]
