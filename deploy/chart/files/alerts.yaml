# A Prometheus rule file, and the spec of the chart's PrometheusRule.
# Each rule drops the operator's Pod from its labels, so that a new leader does not start the wait again.
groups:
- name: etcd-operator
  rules:
  - alert: EtcdClusterNoQuorum
    # A cluster that hibernates or has never formed has no quorum to lose.
    expr: >-
      max by (etcd_namespace, etcd_cluster) (etcd_operator_cluster_ready) == 0
      and on (etcd_namespace, etcd_cluster) etcd_operator_cluster_initialized == 1
      and on (etcd_namespace, etcd_cluster) etcd_operator_members_wanted > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} has no quorum that the operator can reach."
      runbook_url: docs/failure-modes.md#no-quorum

  - alert: EtcdClusterMemberDown
    expr: >-
      max by (etcd_namespace, etcd_cluster) (etcd_operator_members_wanted - etcd_operator_members_ready) > 0
      and on (etcd_namespace, etcd_cluster) etcd_operator_cluster_ready == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} lacks {{ $value }} of its members."
      runbook_url: docs/failure-modes.md#a-member-is-down

  - alert: EtcdClusterBackupOverdue
    expr: max by (etcd_namespace, etcd_cluster) (etcd_operator_backup_overdue) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} has missed a scheduled backup."
      runbook_url: docs/failure-modes.md#a-backup-is-overdue

  - alert: EtcdClusterBackupFailing
    # With a lost Secret or a wrong schedule, nothing ever comes due.
    expr: >-
      max by (etcd_namespace, etcd_cluster) (etcd_operator_backup_ready) == 0
      unless on (etcd_namespace, etcd_cluster) etcd_operator_backup_overdue == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} has trouble with its backups; see BackupReady."
      runbook_url: docs/failure-modes.md#backups-are-failing

  - alert: EtcdClusterChangeLogBehind
    expr: >-
      max by (etcd_namespace, etcd_cluster) (
        etcd_operator_backup_change_log_lag_seconds > 2 * etcd_operator_backup_change_log_interval_seconds + 60
      )
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: >-
        {{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} has not archived the last
        {{ $value | humanizeDuration }}.
      runbook_url: docs/failure-modes.md#the-change-log-is-behind

  - alert: EtcdClusterDrillFailed
    expr: max by (etcd_namespace, etcd_cluster) (etcd_operator_backup_drill_passed) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} failed its last test restore."
      runbook_url: docs/failure-modes.md#a-drill-failed

  - alert: EtcdClusterDrillOverdue
    expr: >-
      max by (etcd_namespace, etcd_cluster) (etcd_operator_backup_drill_overdue) == 1
      unless on (etcd_namespace, etcd_cluster) etcd_operator_backup_drill_passed == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} has not finished its scheduled test restore."
      runbook_url: docs/failure-modes.md#a-drill-is-overdue

  - alert: EtcdClusterCopyBehind
    expr: max by (etcd_namespace, etcd_cluster) (etcd_operator_backup_copies_ready) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} has a store that lacks recent backups."
      runbook_url: docs/failure-modes.md#a-copy-is-behind

  - alert: EtcdClusterStandbyNotReady
    expr: max by (etcd_namespace, etcd_cluster) (etcd_operator_standby_ready) == 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} is a standby that may be unable to take over."
      runbook_url: docs/failure-modes.md#a-standby-is-not-ready

  - alert: EtcdClusterSpaceShort
    # Live data, since the operator itself gives back the rest.
    expr: max by (etcd_namespace, etcd_cluster) (etcd_operator_db_in_use_bytes / etcd_operator_db_quota_bytes) > 0.8
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: >-
        {{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} fills {{ $value | humanizePercentage }} of its quota.
      runbook_url: docs/failure-modes.md#space-is-short

  - alert: EtcdClusterOutOfSpace
    expr: max by (etcd_namespace, etcd_cluster) (etcd_operator_nospace_alarm) == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} refuses writes: NOSPACE."
      runbook_url: docs/failure-modes.md#the-database-is-full

  - alert: EtcdClusterNearMaxSize
    expr: max by (etcd_namespace, etcd_cluster) (etcd_operator_storage_cannot_grow{reason="NearMaxSize"}) == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} is near the size up to which it may grow."
      runbook_url: docs/failure-modes.md#the-largest-size-is-near

  - alert: EtcdClusterCannotGrow
    expr: >-
      max by (etcd_namespace, etcd_cluster, reason) (etcd_operator_storage_cannot_grow{reason!="NearMaxSize"}) == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} will not grow: {{ $labels.reason }}."
      runbook_url: docs/failure-modes.md#the-volumes-cannot-grow

  - alert: EtcdClusterSlowDisk
    expr: max by (etcd_namespace, etcd_cluster, member) (etcd_operator_disk_slow) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} has a slow disk under {{ $labels.member }}."
      runbook_url: docs/failure-modes.md#a-disk-is-slow

  - alert: EtcdClusterFrequentElections
    # A rollout or a defragmentation changes the leader once.
    expr: sum by (etcd_namespace, etcd_cluster) (increase(etcd_operator_leader_changes_total[15m])) >= 4
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} keeps changing its leader."
      runbook_url: docs/failure-modes.md#elections-are-frequent

  - alert: EtcdClusterQuorumInOnePlace
    expr: max by (etcd_namespace, etcd_cluster) (etcd_operator_members_spread) == 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} stops if one node or zone fails."
      runbook_url: docs/failure-modes.md#the-quorum-is-in-one-place

  - alert: EtcdClusterCertificateExpiring
    expr: >-
      min by (etcd_namespace, etcd_cluster, field) (etcd_operator_certificate_expiry_timestamp_seconds) - time()
      < 14 * 86400
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: >-
        {{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} has a certificate in {{ $labels.field }} with under 14
        days left.
      runbook_url: docs/failure-modes.md#a-certificate-expires

  - alert: EtcdClusterChangeStuck
    expr: >-
      max by (etcd_namespace, etcd_cluster) (etcd_operator_cluster_synchronized) == 0
      unless on (etcd_namespace, etcd_cluster) etcd_operator_cluster_paused == 1
      unless on (etcd_namespace, etcd_cluster) etcd_operator_cluster_awaiting_window == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} does not reach its spec; see Synchronized."
      runbook_url: docs/failure-modes.md#a-change-is-stuck

  - alert: EtcdOperatorDown
    # Either no process is scraped, or those that are all stand by.
    expr: >-
      absent(etcd_operator_leader{controller="cluster"})
      or absent(etcd_operator_leader{controller="backup"})
      or absent(etcd_operator_leader{controller="defrag"})
      or max by (controller) (etcd_operator_leader) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "No process leads the {{ $labels.controller }} controller, so its other alerts are silent."
      runbook_url: docs/failure-modes.md#the-operator-is-down

  - alert: EtcdOperatorFailing
    expr: sum by (etcd_namespace, etcd_cluster, loop) (increase(etcd_operator_pass_failures_total[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: >-
        {{ $labels.etcd_namespace }}/{{ $labels.etcd_cluster }} makes the {{ $labels.loop }} loop fail, so its status
        may be stale.
      runbook_url: docs/failure-modes.md#the-operator-keeps-failing
