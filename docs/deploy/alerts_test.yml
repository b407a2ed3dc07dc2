# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: RubyProcessOOMKilled
    interval: 1m
    input_series:
      - {series: 'gcview_process_exits_total{cause="oom_kill",instance="a"}', values: 0x9 1x30}
      - {series: 'gcview_process_exits_total{cause="exit",instance="a"}', values: 0+1x40}
    alert_rule_test:
      - {eval_time: 9m, alertname: RubyProcessOOMKilled, exp_alerts: []}
      - eval_time: 11m
        alertname: RubyProcessOOMKilled
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, cause: "oom_kill"}
            exp_annotations: {summary: "The OOM killer ended a Ruby on a. gcview report DIR says which."}
  - name: RubyMemoryNearLimit
    interval: 1m
    input_series:
      - {series: 'ruby_cgroup_memory_usage_bytes{pid="1",instance="a"}', values: 60x9 95x30}
      - {series: 'ruby_cgroup_memory_usage_bytes{pid="2",instance="a"}', values: 60x9 95x30}
      - {series: 'ruby_cgroup_memory_limit_bytes{pid="1",instance="a"}', values: 100x40}
      - {series: 'ruby_cgroup_memory_limit_bytes{pid="2",instance="a"}', values: 100x40}
    alert_rule_test:
      - {eval_time: 14m, alertname: RubyMemoryNearLimit, exp_alerts: []}
      - eval_time: 16m
        alertname: RubyMemoryNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A cgroup with Rubies on a uses over 90% of its memory limit."}
  - name: RubyMemoryGrows
    interval: 1m
    input_series:
      - {series: 'ruby_resident_memory_bytes{pid="1",instance="a"}', values: 2e8+1e6x300}
      - {series: 'ruby_resident_memory_bytes{pid="2",instance="a"}', values: 1e8+5e6x59 4e8x240}
      - {series: 'ruby_resident_memory_bytes{pid="3",instance="a"}', values: 2e8+1e7x29 2e8+1e7x29 2e8+1e7x29 2e8+1e7x29 2e8+1e7x29 2e8+1e7x29 2e8+1e7x29 2e8+1e7x29 2e8+1e7x29 2e8+1e7x29}
      - {series: 'ruby_process_start_time_seconds{pid="1",instance="a"}', values: 0x300}
      - {series: 'ruby_process_start_time_seconds{pid="2",instance="a"}', values: 0x300}
      - {series: 'ruby_process_start_time_seconds{pid="3",instance="a"}', values: 0x300}
    alert_rule_test:
      - {eval_time: 3h, alertname: RubyMemoryGrows, exp_alerts: []}
      - eval_time: 4h30m
        alertname: RubyMemoryGrows
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pid: "1"}
            exp_annotations: {summary: "The RSS of pid 1 on a has grown for hours. gcview report --duration 5m says why."}
  - name: RubyGCOverheadHigh
    interval: 1m
    input_series:
      - {series: 'ruby_gc_time_seconds_total{pid="1",instance="a"}', values: 0+18x40}
      - {series: 'ruby_gc_time_seconds_total{pid="2",instance="a"}', values: 0+3x40}
    alert_rule_test:
      - {eval_time: 10m, alertname: RubyGCOverheadHigh, exp_alerts: []}
      - eval_time: 25m
        alertname: RubyGCOverheadHigh
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pid: "1"}
            exp_annotations: {summary: "pid 1 on a spends over 20% of its time in GC."}
  - name: RubyGCPausesLong
    interval: 1m
    input_series:
      - {series: 'ruby_gc_pause_seconds_bucket{pid="1",instance="a",le="0.1"}', values: 0+90x40}
      - {series: 'ruby_gc_pause_seconds_bucket{pid="1",instance="a",le="1"}', values: 0+100x40}
      - {series: 'ruby_gc_pause_seconds_bucket{pid="1",instance="a",le="+Inf"}', values: 0+100x40}
      - {series: 'ruby_gc_pause_seconds_bucket{pid="2",instance="a",le="0.1"}', values: 0+100x40}
      - {series: 'ruby_gc_pause_seconds_bucket{pid="2",instance="a",le="1"}', values: 0+100x40}
      - {series: 'ruby_gc_pause_seconds_bucket{pid="2",instance="a",le="+Inf"}', values: 0+100x40}
    alert_rule_test:
      - {eval_time: 10m, alertname: RubyGCPausesLong, exp_alerts: []}
      - eval_time: 30m
        alertname: RubyGCPausesLong
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pid: "1"}
            exp_annotations: {summary: "1% of the GC pauses of pid 1 on a exceed 250 ms."}
  - name: RubyProcessUnreadable
    interval: 1m
    input_series:
      - {series: 'ruby_process_readable{pid="1",instance="a"}', values: 0x20}
      - {series: 'ruby_process_readable{pid="2",instance="a"}', values: 0x3 1x16}
    alert_rule_test:
      - {eval_time: 5m, alertname: RubyProcessUnreadable, exp_alerts: []}
      - eval_time: 15m
        alertname: RubyProcessUnreadable
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pid: "1"}
            exp_annotations: {summary: "gcview cannot read pid 1 on a. gcview top gives the reason."}
  - name: GcviewRecorderFailing
    interval: 1m
    input_series:
      - {series: 'gcview_recorder_errors_total{instance="a"}', values: 0x9 1+1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: GcviewRecorderFailing, exp_alerts: []}
      - eval_time: 12m
        alertname: GcviewRecorderFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The flight recorder on a cannot write. Its log gives the reason."}
  - name: GcviewHeapDumpFailed
    interval: 1m
    input_series:
      - {series: 'gcview_heap_dumps_total{result="failure",instance="a"}', values: 0x9 1x10}
      - {series: 'gcview_heap_dumps_total{result="success",instance="a"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: GcviewHeapDumpFailed, exp_alerts: []}
      - eval_time: 12m
        alertname: GcviewHeapDumpFailed
        exp_alerts:
          - exp_labels: {severity: info, instance: a, result: "failure"}
            exp_annotations: {summary: "A heap dump on a failed. The log of gcview gives the reason."}
