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
- Manual:
  - tutorial.md
  - production.md
  - running.md
  - security.md
  - backup.md
  - on-call.md
  - restore.md
  - restore-keys.md
  - rebuild.md
  - regions.md
- Reference:
  - failure-modes.md
  - status.md
  - metrics.md
  - reference.md
  - plugin.md
  - operator-reference.md
  - cluster-reference.md
  - certificates.md
  - stores.md
  - backup-reference.md
  - restore-reference.md
  - backup-format.md
  - migrating.md
  - threat-model.md
  - limits.md
  - performance.md
- For contributors:
  - contributing/index.md
  - architecture.md
  - contributing/internals.md
  - sandbox.md
  - contributing/simulation.md
  - contributing/chaos.md
