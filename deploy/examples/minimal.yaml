# Three members on 8Gi volumes of the default class. Clients connect to http://main:2379.
apiVersion: etcd.aenix.io/v1alpha1
kind: EtcdCluster
metadata:
  name: main
spec: {}
