# A cluster whose certificates cert-manager issues, from a CA that belongs to this cluster alone.
apiVersion: etcd.aenix.io/v1alpha1
kind: EtcdCluster
metadata:
  name: main
spec:
  security:
    tls:
      issuerRef: {name: main-issuer}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: main-self-signed}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: main-issuer}
spec:
  secretName: main-issuer
  issuerRef: {name: main-self-signed}
  isCA: true
  commonName: main-issuer
  duration: 87600h
  privateKey: {rotationPolicy: Never}  # a new key would be a new CA: see docs/certificates.md
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: main-issuer}
spec: {ca: {secretName: main-issuer}}
