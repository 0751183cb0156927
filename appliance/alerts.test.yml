# Run by `make test-alerts`. A scrape that fails makes its node's series stale.
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - name: three nodes go down at minutes 5, 10 and 15
    interval: 1m
    input_series:
      - { series: 'up{job="troika", instance="a"}', values: 1x4 0x30 }
      - { series: 'troika_voting{job="troika", instance="a"}', values: 1x4 stale }
      - { series: 'troika_nodes{job="troika", instance="a"}', values: 3x4 stale }
      - { series: 'troika_quorum{job="troika", instance="a"}', values: 2x4 stale }
      - { series: 'troika_nodes_unheard{job="troika", instance="a"}', values: 0x4 stale }
      - { series: 'up{job="troika", instance="b"}', values: 1x9 0x30 }
      - { series: 'troika_voting{job="troika", instance="b"}', values: 1x9 stale }
      - { series: 'troika_nodes{job="troika", instance="b"}', values: 3x9 stale }
      - { series: 'troika_quorum{job="troika", instance="b"}', values: 2x9 stale }
      - { series: 'troika_nodes_unheard{job="troika", instance="b"}', values: 0x9 stale }
      - { series: 'up{job="troika", instance="c"}', values: 1x14 0x30 }
      - { series: 'troika_voting{job="troika", instance="c"}', values: 1x14 stale }
      - { series: 'troika_nodes{job="troika", instance="c"}', values: 3x14 stale }
      - { series: 'troika_quorum{job="troika", instance="c"}', values: 2x14 stale }
      - { series: 'troika_nodes_unheard{job="troika", instance="c"}', values: 0x14 stale }
    alert_rule_test:
      - { eval_time: 4m, alertname: TroikaHasNoQuorum }
      - { eval_time: 4m, alertname: TroikaNodeIsDown }
      - { eval_time: 9m, alertname: TroikaHasNoQuorum }
      - eval_time: 9m
        alertname: TroikaNodeIsDown
        exp_alerts:
          - exp_labels: { severity: warning, job: troika, instance: a }
            exp_annotations:
              summary: "a does not vote. Start it again, or replace it."
      - eval_time: 11m
        alertname: TroikaHasNoQuorum
        exp_alerts:
          - exp_labels: { severity: critical, job: troika }
            exp_annotations:
              summary: "Too few nodes vote and reach each other, so every request gets 503. `troika status` says which are missing."
      - eval_time: 25m
        alertname: TroikaHasNoQuorum
        exp_alerts:
          - exp_labels: { severity: critical, job: troika }
            exp_annotations:
              summary: "Too few nodes vote and reach each other, so every request gets 503. `troika status` says which are missing."
      - { eval_time: 25m, alertname: TroikaIsNotScraped }

  - name: two of SplitBFT's four nodes go down at minutes 5 and 10
    interval: 1m
    input_series:
      - { series: 'up{job="troika", instance="a"}', values: 1x4 0x30 }
      - { series: 'troika_voting{job="troika", instance="a"}', values: 1x4 stale }
      - { series: 'troika_nodes{job="troika", instance="a"}', values: 4x4 stale }
      - { series: 'troika_quorum{job="troika", instance="a"}', values: 3x4 stale }
      - { series: 'troika_nodes_unheard{job="troika", instance="a"}', values: 0x4 stale }
      - { series: 'up{job="troika", instance="b"}', values: 1x9 0x30 }
      - { series: 'troika_voting{job="troika", instance="b"}', values: 1x9 stale }
      - { series: 'troika_nodes{job="troika", instance="b"}', values: 4x9 stale }
      - { series: 'troika_quorum{job="troika", instance="b"}', values: 3x9 stale }
      - { series: 'troika_nodes_unheard{job="troika", instance="b"}', values: 0x9 stale }
      - { series: 'up{job="troika", instance="c"}', values: 1x30 }
      - { series: 'troika_voting{job="troika", instance="c"}', values: 1x30 }
      - { series: 'troika_nodes{job="troika", instance="c"}', values: 4x30 }
      - { series: 'troika_quorum{job="troika", instance="c"}', values: 3x30 }
      - { series: 'troika_nodes_unheard{job="troika", instance="c"}', values: 0x30 }
      - { series: 'up{job="troika", instance="d"}', values: 1x30 }
      - { series: 'troika_voting{job="troika", instance="d"}', values: 1x30 }
      - { series: 'troika_nodes{job="troika", instance="d"}', values: 4x30 }
      - { series: 'troika_quorum{job="troika", instance="d"}', values: 3x30 }
      - { series: 'troika_nodes_unheard{job="troika", instance="d"}', values: 0x30 }
    alert_rule_test:
      - { eval_time: 9m, alertname: TroikaHasNoQuorum }
      - eval_time: 11m
        alertname: TroikaHasNoQuorum
        exp_alerts:
          - exp_labels: { severity: critical, job: troika }
            exp_annotations:
              summary: "Too few nodes vote and reach each other, so every request gets 503. `troika status` says which are missing."

  - name: two nodes vote and lose their link at minute 10, beside a second cluster that is down
    interval: 1m
    input_series:
      - { series: 'up{job="troika", instance="a"}', values: 1x30 }
      - { series: 'troika_voting{job="troika", instance="a"}', values: 1x30 }
      - { series: 'troika_nodes{job="troika", instance="a"}', values: 3x30 }
      - { series: 'troika_quorum{job="troika", instance="a"}', values: 2x30 }
      - { series: 'troika_nodes_unheard{job="troika", instance="a"}', values: 1x9 2x20 }
      - { series: 'up{job="troika", instance="b"}', values: 1x30 }
      - { series: 'troika_voting{job="troika", instance="b"}', values: 1x30 }
      - { series: 'troika_nodes{job="troika", instance="b"}', values: 3x30 }
      - { series: 'troika_quorum{job="troika", instance="b"}', values: 2x30 }
      - { series: 'troika_nodes_unheard{job="troika", instance="b"}', values: 1x9 2x20 }
      - { series: 'up{job="troika-two", instance="z"}', values: 0x30 }
    alert_rule_test:
      - { eval_time: 4m, alertname: TroikaLinkIsDown }
      - eval_time: 6m
        alertname: TroikaLinkIsDown
        exp_alerts:
          - exp_labels: { severity: warning, job: troika, instance: a }
            exp_annotations:
              summary: "a does not hear all of its peers."
          - exp_labels: { severity: warning, job: troika, instance: b }
            exp_annotations:
              summary: "b does not hear all of its peers."
      - eval_time: 9m
        alertname: TroikaHasNoQuorum
        exp_alerts:
          - exp_labels: { severity: critical, job: troika-two }
            exp_annotations:
              summary: "Too few nodes vote and reach each other, so every request gets 503. `troika status` says which are missing."
      - eval_time: 9m
        alertname: TroikaNodeIsDown
        exp_alerts:
          - exp_labels: { severity: warning, job: troika-two, instance: z }
            exp_annotations:
              summary: "z does not vote. Start it again, or replace it."
      - eval_time: 11m
        alertname: TroikaHasNoQuorum
        exp_alerts:
          - exp_labels: { severity: critical, job: troika }
            exp_annotations:
              summary: "Too few nodes vote and reach each other, so every request gets 503. `troika status` says which are missing."
          - exp_labels: { severity: critical, job: troika-two }
            exp_annotations:
              summary: "Too few nodes vote and reach each other, so every request gets 503. `troika status` says which are missing."

  - name: the agents answer, and neither node votes
    interval: 1m
    input_series:
      - { series: 'up{job="troika", instance="a"}', values: 1x30 }
      - { series: 'up{job="troika", instance="b"}', values: 1x30 }
      - { series: 'troika_voting{job="troika", instance="a"}', values: 0x30 }
      - { series: 'troika_quorum{job="troika", instance="a"}', values: 2x30 }
      - { series: 'troika_member{job="troika", instance="b"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 3m
        alertname: TroikaHasNoQuorum
        exp_alerts:
          - exp_labels: { severity: critical, job: troika }
            exp_annotations:
              summary: "Too few nodes vote and reach each other, so every request gets 503. `troika status` says which are missing."
      - eval_time: 3m
        alertname: TroikaNodeIsDown
        exp_alerts:
          - exp_labels: { severity: warning, job: troika, instance: a }
            exp_annotations:
              summary: "a does not vote. Start it again, or replace it."
          - exp_labels: { severity: warning, job: troika, instance: b }
            exp_annotations:
              summary: "b does not vote. Start it again, or replace it."

  - name: no job has the name
    interval: 1m
    input_series:
      - { series: 'up{job="other", instance="a"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 6m
        alertname: TroikaIsNotScraped
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "Prometheus has no target in a job named troika, so no other alert can fire."
      - { eval_time: 6m, alertname: TroikaHasNoQuorum }

  - name: restarts and view changes
    interval: 1m
    input_series:
      - { series: 'troika_epoch{job="troika", instance="a"}', values: 1+1x7 8x70 9+1x30 }
      - { series: 'troika_view_changes_total{job="troika", instance="a"}', values: 0 1x20 0+1x10 }
    alert_rule_test:
      - { eval_time: 20m, alertname: TroikaNodeKeepsRestarting }
      - eval_time: 100m
        alertname: TroikaNodeKeepsRestarting
        exp_alerts:
          - exp_labels: { severity: warning, job: troika }
            exp_annotations:
              summary: "A node restarts again and again. `troika events` names it."
      - { eval_time: 20m, alertname: TroikaLeaderKeepsChanging }
      - eval_time: 30m
        alertname: TroikaLeaderKeepsChanging
        exp_alerts:
          - exp_labels: { severity: warning, job: troika, instance: a }
            exp_annotations:
              summary: "`troika events` gives the cause of each view change."

  - name: a disk fails, and its node restarts and is repaired
    interval: 1m
    input_series:
      - { series: 'troika_disk_error{job="troika", instance="a"}', values: 0x4 1 stale _ 0x20 }
      - { series: 'troika_alarms{job="troika", instance="a", trouble="damaged"}', values: 0x9 1x9 0x90 }
    alert_rule_test:
      - { eval_time: 4m, alertname: TroikaDiskFails }
      - eval_time: 7m
        alertname: TroikaDiskFails
        exp_alerts:
          - exp_labels: { severity: critical, job: troika, instance: a }
            exp_annotations:
              summary: "a cannot use its disk. It returns by itself once it can."
      - { eval_time: 15m, alertname: TroikaDiskFails }
      - { eval_time: 9m, alertname: TroikaNodeNeededRepair }
      - eval_time: 50m
        alertname: TroikaNodeNeededRepair
        exp_alerts:
          - exp_labels: { severity: warning, job: troika, trouble: damaged }
            exp_annotations:
              summary: "A node was damaged. `troika events` names it; check its host."
      - { eval_time: 90m, alertname: TroikaNodeNeededRepair }

  - name: requests fail and slow down from minute 20
    interval: 1m
    input_series:
      - { series: 'troika_responses_total{job="troika", instance="a", class="2xx"}', values: 0+1000x50 }
      - { series: 'troika_responses_total{job="troika", instance="a", class="4xx"}', values: 0+500x50 }
      - { series: 'troika_responses_total{job="troika", instance="a", class="5xx"}', values: 0+1x20 120+100x29 }
      - { series: 'troika_response_seconds_bucket{job="troika", instance="a", le="1.0"}', values: 0+100x20 2090+90x29 }
      - { series: 'troika_response_seconds_bucket{job="troika", instance="a", le="4.0"}', values: 0+100x20 2090+90x29 }
      - { series: 'troika_response_seconds_bucket{job="troika", instance="a", le="+Inf"}', values: 0+100x50 }
    alert_rule_test:
      - { eval_time: 19m, alertname: TroikaRequestsFail }
      - eval_time: 30m
        alertname: TroikaRequestsFail
        exp_alerts:
          - exp_labels: { severity: warning, job: troika }
            exp_annotations:
              summary: "More than 1% of requests fail."
      - { eval_time: 19m, alertname: TroikaRequestsAreSlow }
      - eval_time: 40m
        alertname: TroikaRequestsAreSlow
        exp_alerts:
          - exp_labels: { severity: warning, job: troika }
            exp_annotations:
              summary: "One request in a hundred takes over a second. A long upload counts in full."

  - name: attestation fails from minute 20
    interval: 1m
    input_series:
      - { series: 'troika_collateral_alarm{job="troika", instance="a"}', values: 0x19 1x20 }
      - { series: 'troika_peers_refused{job="troika", instance="b"}', values: 0x19 2x20 }
    alert_rule_test:
      - { eval_time: 19m, alertname: TroikaAttestationFails }
      - eval_time: 31m
        alertname: TroikaAttestationFails
        exp_alerts:
          - exp_labels: { severity: warning, job: troika, instance: a }
            exp_annotations:
              summary: "a lacks fresh collateral, or refuses a peer. See `troika status`."
          - exp_labels: { severity: warning, job: troika, instance: b }
            exp_annotations:
              summary: "b lacks fresh collateral, or refuses a peer. See `troika status`."

  - name: a certificate has two weeks left at minute 90, when a renewal fails too
    interval: 1m
    input_series:
      - { series: 'troika_certificate_expiry_timestamp_seconds{job="troika", instance="a"}', values: 1215000x160 }
      - { series: 'troika_acme_failing{job="troika", instance="b"}', values: 0x89 1x70 }
    alert_rule_test:
      - { eval_time: 89m, alertname: TroikaCertificateEnds }
      - eval_time: 155m
        alertname: TroikaCertificateEnds
        exp_alerts:
          - exp_labels: { severity: warning, job: troika, instance: a }
            exp_annotations:
              summary: "The certificate ends within two weeks, or its renewal fails."
          - exp_labels: { severity: warning, job: troika, instance: b }
            exp_annotations:
              summary: "The certificate ends within two weeks, or its renewal fails."

  - name: one node keeps writing backups, and one never has
    interval: 1m
    input_series:
      - { series: 'troika_backup_interval_seconds{job="troika", instance="a"}', values: 600x90 }
      - { series: 'troika_last_backup_timestamp_seconds{job="troika", instance="a"}', values: 0x90 }
      - { series: 'troika_backup_interval_seconds{job="troika", instance="b"}', values: 600x90 }
      - { series: 'troika_last_backup_timestamp_seconds{job="troika", instance="b"}', values: 0+60x90 }
    alert_rule_test:
      - { eval_time: 60m, alertname: TroikaBackupIsLate }
      - eval_time: 85m
        alertname: TroikaBackupIsLate
        exp_alerts:
          - exp_labels: { severity: warning, job: troika, instance: a }
            exp_annotations:
              summary: "a has missed a scheduled backup. `troika events` says why."

  - name: the store nears its quota at minute 10, and is compacted at minute 20
    interval: 1m
    input_series:
      - { series: 'troika_stored_bytes{job="troika", instance="a"}', values: 700x9 900x9 300x9 }
      - { series: 'troika_quota_bytes{job="troika", instance="a"}', values: 1000x29 }
      - { series: 'troika_stored_bytes{job="troika", instance="b"}', values: 700x9 900x9 300x9 }
      - { series: 'troika_quota_bytes{job="troika", instance="b"}', values: 1000x29 }
    alert_rule_test:
      - { eval_time: 9m, alertname: TroikaStoreIsNearlyFull }
      - eval_time: 16m
        alertname: TroikaStoreIsNearlyFull
        exp_alerts:
          - exp_labels: { severity: warning, job: troika }
            exp_annotations:
              summary: "The store uses over 80% of its quota. Delete data, compact the keys' history, or enlarge the disks."
      - { eval_time: 21m, alertname: TroikaStoreIsNearlyFull }

  - name: at minute 10, the data fills one disk and other files fill another
    interval: 1m
    input_series:
      - { series: 'troika_disk_free_bytes{job="troika", instance="a"}', values: 5e9x9 9e8x9 }
      - { series: 'troika_disk_capacity_bytes{job="troika", instance="a"}', values: 1e10x19 }
      - { series: 'troika_disk_free_bytes{job="troika", instance="b"}', values: 5e9x9 1e8x9 }
      - { series: 'troika_disk_capacity_bytes{job="troika", instance="b"}', values: 5.1e9x9 2e8x9 }
    alert_rule_test:
      - { eval_time: 9m, alertname: TroikaDiskIsNearlyFull }
      - eval_time: 16m
        alertname: TroikaDiskIsNearlyFull
        exp_alerts:
          - exp_labels: { severity: warning, job: troika, instance: a }
            exp_annotations:
              summary: "a has little free space. Enlarge its disk, or remove other files from it."
          - exp_labels: { severity: warning, job: troika, instance: b }
            exp_annotations:
              summary: "b has little free space. Enlarge its disk, or remove other files from it."
