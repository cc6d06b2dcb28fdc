site_name: etcd-operator
site_dir: .venv/site
use_directory_urls: false  # so that the site also works from a disk, without a server

hooks: [docs/nested_fences.py]
exclude_docs: "*.py*"

theme:
  name: mkdocs
  highlightjs: false  # it would be loaded from the network

# `mkdocs build --strict` fails on any warning.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
- Home: index.md
- Tutorial: tutorial.md
- On call:
  - failure-modes.md
  - restore.md
  - restore-keys.md
  - rebuild.md
  - etcdctl.md
- Tasks:
  - install.md
  - platforms.md
  - running.md
  - nodes.md
  - security.md
  - kube-apiserver.md
  - tenants.md
  - backup.md
  - stores.md
  - copies.md
  - regions.md
  - keep-outside.md
  - monitoring.md
  - rotate.md
- Moving in:
  - migrating.md
  - adopt.md
  - join.md
  - external.md
- Concepts:
  - glossary.md
  - architecture.md
  - how-backups-work.md
  - timelines.md
  - deletions.md
  - space.md
  - threat-model.md
- Reference:
  - reference.md
  - cluster-reference.md
  - status.md
  - plugin.md
  - backup-reference.md
  - restore-reference.md
  - backup-format.md
  - certificates.md
  - operator-reference.md
  - metrics.md
  - limits.md
  - performance.md
- Testing:
  - simulation.md
  - sandbox.md
  - chaos.md
