"""The backup controller's Prometheus series."""

from common.metrics import ClusterCounter, ClusterGauge

ready = ClusterGauge("backup_ready", "0 while the BackupReady condition is false.")
last_success = ClusterGauge("backup_last_success_timestamp_seconds", "When the newest backup was taken.")
overdue = ClusterGauge("backup_overdue", "1 while a scheduled backup is overdue.")
failures = ClusterCounter("backup_failures", "Attempts at a backup that failed.")
size = ClusterGauge("backup_size_bytes", "The newest backup's size in the bucket.")
duration = ClusterGauge("backup_duration_seconds", "How long the last backup took.")
prune_failures = ClusterCounter("backup_prune_failures", "Times that expired backups could not be deleted.")
lag = ClusterGauge("backup_change_log_lag_seconds", "Writes of at most this age may be missing from S3.")
interval = ClusterGauge("backup_change_log_interval_seconds", "spec.backup.continuous.interval.")
drill_passed = ClusterGauge("backup_drill_passed", "1 if the last drill passed, 0 if it failed.")
drill_overdue = ClusterGauge("backup_drill_overdue", "1 while a scheduled drill is overdue.")
drill_duration = ClusterGauge("backup_drill_duration_seconds", "How long the last drill took.")
standby_ready = ClusterGauge("standby_ready", "Only for a standby: 1 while the StandbyReady condition is true.")
standby_point = ClusterGauge("standby_point_timestamp_seconds", "A takeover would lose the writes after this time.")
copies_ready = ClusterGauge("backup_copies_ready", "0 while the CopiesReady condition is false.")
copy_lag = ClusterGauge("backup_copy_lag_seconds", "For how long a store has lacked what another has.", "store")
copy_backlog = ClusterGauge("backup_copy_backlog_objects", "What a store that catches up has yet to get.", "store")
