# Prometheus alert rules. docs/operations.md says what to do about each.
groups:
  - name: wakeline
    rules:
      - alert: WakelineDown
        expr: >-
          up{job="wakeline"} == 0
          or (count by (job) (last_over_time(wakeline_healthy[1d])) unless count by (job) (wakeline_healthy))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: wakeline does not answer. Its slots keep WAL meanwhile.
      - alert: WakelineHalted
        expr: wakeline_source_state{state="halted"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.source }} waits for a person. Run: wakeline status"
      - alert: WakelineLogLimitNear
        expr: wakeline_log_limit_seconds_left < 3600 or wakeline_retained_log_bytes > 0.8 * wakeline_log_limit_bytes
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The server of {{ $labels.source }} will soon discard log that has not been delivered."
          description: >-
            {{ with printf "wakeline_log_limit_seconds_left{source='%s',instance='%s'} < +Inf" $labels.source $labels.instance | query }}
            {{ . | first | value | humanizeDuration }} left at this rate.{{ end }}
      - alert: WakelineDiskRunningOut
        expr: wakeline_disk_seconds_left < 3600 or wakeline_disk_room_bytes == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The state folder's disk has {{ $value | humanizeDuration }} left. Then {{ $labels.source }} stops reading."
      - alert: WakelineGap
        expr: increase(wakeline_gaps_total[15m]) > 0 or (wakeline_gaps_total > 0 unless wakeline_gaps_total offset 15m)
        labels: { severity: critical }
        annotations:
          summary: "Changes of {{ $labels.source }} were missing from its log."
      - alert: WakelineRetainedLog
        expr: wakeline_retained_log_bytes > 10 * 2 ^ 30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The server of {{ $labels.source }} keeps {{ $value | humanize1024 }}B of log for wakeline."
      - alert: WakelineFailing
        expr: wakeline_breaker_open == 1 or ignoring (state) wakeline_source_state{state="recovering"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} keeps failing. Run: wakeline status"
      - alert: WakelineDegraded
        expr: wakeline_source_state{state="degraded"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} runs with a problem. Run: wakeline status"
      - alert: WakelineTableHeld
        expr: wakeline_held_tables > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} holds a table. Run: wakeline status"
      - alert: WakelineLagging
        expr: wakeline_lag_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} is {{ $value | humanizeDuration }} behind."
      - alert: WakelineSpoolIsOnlyCopy
        expr: wakeline_spool_is_only_copy == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Changes for the sink {{ $labels.sink }} exist only in the state folder."
      - alert: WakelinePausedForConsumers
        expr: wakeline_paused_for_consumers == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The sink {{ $labels.sink }} waits for its consumers."
      - alert: WakelineSlotLeftBehind
        expr: wakeline_left_behind_slots > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A slot that the config no longer names keeps WAL. Run: wakeline status"
      - alert: WakelineReloadRefused
        expr: wakeline_last_reload_refused == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The config on disk was refused, and is not the one in force. Run: wakeline status"
