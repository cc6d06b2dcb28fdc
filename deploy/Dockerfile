# From the top of the repository: docker build -f deploy/Dockerfile -t etcd-operator:0.1.0 .
ARG PYTHON_IMAGE=python:3.11-slim
ARG ETCD_REPOSITORY=gcr.io/etcd-development/etcd

FROM ${ETCD_REPOSITORY}:v3.5.37 AS etcd-3.5
FROM ${ETCD_REPOSITORY}:v3.6.18 AS etcd-3.6
FROM ${ETCD_REPOSITORY}:v3.7.5 AS etcd-3.7

FROM ${PYTHON_IMAGE}
# A Pod cannot cache bytecode on its read-only root, and the official image ships none for the standard library.
RUN --mount=source=requirements.txt,target=/tmp/requirements.txt \
    python -m pip install --no-cache-dir --no-deps --requirement /tmp/requirements.txt \
    && python -m compileall -q -x 'lib2to3|/tests?/' /usr/local/lib

# The etcd images have no shell, so the start gate and the restore Job bring these along.
COPY --from=etcd-3.5 /usr/local/bin/etcd /usr/local/bin/etcdutl /opt/etcd/3.5/
COPY --from=etcd-3.6 /usr/local/bin/etcd /usr/local/bin/etcdutl /opt/etcd/3.6/
COPY --from=etcd-3.7 /usr/local/bin/etcd /usr/local/bin/etcdutl /opt/etcd/3.7/

RUN --mount=target=/tmp/source python -m pip install --no-cache-dir --no-deps /tmp/source

# kopf asks for the user's name, and /etc/passwd knows neither this user nor one that the platform assigns.
ENV USER=etcd-operator
USER 65532:65532
CMD ["etcd-operator", "run"]
