groups:
  - name: gcview
    rules:
      - alert: RubyProcessOOMKilled
        expr: increase(gcview_process_exits_total{cause="oom_kill"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The OOM killer ended a Ruby on {{ $labels.instance }}. gcview report DIR says which."
      # The processes of one cgroup have the same values.
      - alert: RubyMemoryNearLimit
        expr: max without (pid) (ruby_cgroup_memory_usage_bytes / ruby_cgroup_memory_limit_bytes) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A cgroup with Rubies on {{ $labels.instance }} uses over 90% of its memory limit."
      # Hourly minima ignore spikes and garbage, and the age excludes the first hour of warm-up.
      - alert: RubyMemoryGrows
        expr: |
          min_over_time(ruby_resident_memory_bytes[1h]) - min_over_time(ruby_resident_memory_bytes[1h] offset 1h) > 32 * 2^20
          and min_over_time(ruby_resident_memory_bytes[1h] offset 1h) - min_over_time(ruby_resident_memory_bytes[1h] offset 2h) > 32 * 2^20
          and time() - ruby_process_start_time_seconds > 4 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The RSS of pid {{ $labels.pid }} on {{ $labels.instance }} has grown for hours. gcview report --duration 5m says why."
      - alert: RubyGCOverheadHigh
        expr: rate(ruby_gc_time_seconds_total[5m]) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "pid {{ $labels.pid }} on {{ $labels.instance }} spends over 20% of its time in GC."
      - alert: RubyGCPausesLong
        expr: histogram_quantile(0.99, rate(ruby_gc_pause_seconds_bucket[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "1% of the GC pauses of pid {{ $labels.pid }} on {{ $labels.instance }} exceed 250 ms."
      - alert: RubyProcessUnreadable
        expr: ruby_process_readable == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "gcview cannot read pid {{ $labels.pid }} on {{ $labels.instance }}. gcview top gives the reason."
      - alert: GcviewRecorderFailing
        expr: increase(gcview_recorder_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The flight recorder on {{ $labels.instance }} cannot write. Its log gives the reason."
      - alert: GcviewHeapDumpFailed
        expr: increase(gcview_heap_dumps_total{result="failure"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "A heap dump on {{ $labels.instance }} failed. The log of gcview gives the reason."
