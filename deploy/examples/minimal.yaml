# Three members on 8Gi volumes of the default class. Clients mount the Secret main-client, and dial its `endpoints`.
apiVersion: etcd.aenix.io/v1alpha1
kind: EtcdCluster
metadata:
  name: main
spec: {}
