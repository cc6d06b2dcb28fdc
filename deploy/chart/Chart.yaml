apiVersion: v2
name: etcd-operator
description: Runs, backs up, defragments and restores etcd clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
