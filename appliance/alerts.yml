# Sample rules for Prometheus. They expect one job for each cluster, whose name begins with "troika".
# alerts.test.yml tests them.
groups:
  - name: troika
    rules:
      - alert: TroikaIsNotScraped
        expr: absent(up{job=~"troika.*"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Prometheus has no target in a job named troika, so no other alert can fire.
      # A node that is down has no metrics, so this fires unless the others show a quorum.
      - alert: TroikaHasNoQuorum
        expr: >
          count by (job) (up{job=~"troika.*"}) unless (
            sum by (job) (troika_voting) >= max by (job) (troika_quorum)
            and count by (job) (troika_voting == 1 and troika_nodes - troika_nodes_unheard >= troika_quorum)
          )
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: Too few nodes vote and reach each other, so every request gets 503. `troika status` says which are missing.
      - alert: TroikaNodeIsDown
        expr: up{job=~"troika.*"} == 0 or troika_voting == 0 or troika_member == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not vote. Start it again, or replace it."
      # Each restart begins an epoch, and may be too short for TroikaNodeIsDown.
      - alert: TroikaNodeKeepsRestarting
        expr: max by (job) (changes(troika_epoch[1h])) > 15
        labels: { severity: warning }
        annotations:
          summary: A node restarts again and again. `troika events` names it.
      - alert: TroikaLinkIsDown
        expr: troika_nodes_unheard > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not hear all of its peers."
      # A node restarts after a disk error, and has no metrics meanwhile.
      - alert: TroikaDiskFails
        expr: max_over_time(troika_disk_error[5m]) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use its disk. It returns by itself once it can."
      - alert: TroikaStoreIsNearlyFull
        expr: max by (job) (troika_stored_bytes / troika_quota_bytes) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The store uses over 80% of its quota. Delete data, compact the keys' history, or enlarge the disks.
      - alert: TroikaDiskIsNearlyFull
        expr: troika_disk_free_bytes < 0.1 * troika_disk_capacity_bytes or troika_disk_free_bytes < 128 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has little free space. Enlarge its disk, or remove other files from it."
      - alert: TroikaNodeNeededRepair
        expr: max by (job, trouble) (max_over_time(troika_alarms[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A node was {{ $labels.trouble }}. `troika events` names it; check its host."
      - alert: TroikaLeaderKeepsChanging
        expr: increase(troika_view_changes_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "`troika events` gives the cause of each view change."
      - alert: TroikaRequestsFail
        expr: >
          sum by (job) (rate(troika_responses_total{class="5xx"}[5m]))
          / sum by (job) (rate(troika_responses_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of requests fail.
      - alert: TroikaRequestsAreSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(troika_response_seconds_bucket[10m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One request in a hundred takes over a second. A long upload counts in full.
      - alert: TroikaAttestationFails
        expr: troika_collateral_alarm == 1 or troika_peers_refused > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} lacks fresh collateral, or refuses a peer. See `troika status`."
      - alert: TroikaCertificateEnds
        expr: troika_certificate_expiry_timestamp_seconds - time() < 14 * 86400 or troika_acme_failing == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The certificate ends within two weeks, or its renewal fails.
      - alert: TroikaBackupIsLate
        expr: time() - troika_last_backup_timestamp_seconds > 2 * troika_backup_interval_seconds
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has missed a scheduled backup. `troika events` says why."
