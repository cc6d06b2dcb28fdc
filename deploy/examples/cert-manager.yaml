# Certificates for the cluster `main` in the namespace `default`. Change both in the dnsNames.
# Peers have a CA of their own, so that no client's certificate is a peer's.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: main-self-signed}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: main-ca}
spec:
  secretName: main-ca
  issuerRef: {name: main-self-signed}
  isCA: true
  commonName: main-ca
  duration: 87600h
  privateKey: {rotationPolicy: Never}  # a new key would be a new CA: see docs/rotate.md
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: main-ca}
spec: {ca: {secretName: main-ca}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: main-peer-ca}
spec:
  secretName: main-peer-ca
  issuerRef: {name: main-self-signed}
  isCA: true
  commonName: main-peer-ca
  duration: 87600h
  privateKey: {rotationPolicy: Never}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: main-peer-ca}
spec: {ca: {secretName: main-peer-ca}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: main-peer}
spec:
  secretName: main-peer
  issuerRef: {name: main-peer-ca}
  commonName: main-peer
  usages: [server auth, client auth]
  dnsNames:
  - "*.main-headless.default.svc"
  - "*.main-headless.default.svc.cluster.local"  # etcd checks a calling peer by reverse lookup
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: main-server}
spec:
  secretName: main-server
  issuerRef: {name: main-ca}
  commonName: main-server
  usages: [server auth, client auth]  # etcd's own HTTP gateway is a client
  dnsNames:
  - "*.main-headless.default.svc"
  - main
  - main.default.svc
  - main.default.svc.cluster.local
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: main-root}
spec:
  secretName: main-root
  issuerRef: {name: main-ca}
  commonName: root
  usages: [client auth]
