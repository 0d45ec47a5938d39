groups:
  - name: afterimage
    rules:
      - alert: AfterimageDown
        expr: up{job="afterimage"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer" }

      - alert: AfterimageSourceFailing
        expr: afterimage_source_up == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "The source of {{ $labels.source }} is not being read; system.status says why" }

      # An idle source's lag grows too, but it has nothing left to read.
      - alert: AfterimageSourceBehind
        expr: afterimage_source_lag_seconds > 300 and afterimage_source_backlog > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.source }} is {{ $value | humanizeDuration }} behind its source" }

      # A source that keeps up has its log's whole retention left, whatever that is.
      - alert: AfterimageLogRunningOut
        expr: >-
          afterimage_source_log_left_seconds < 3600
          or afterimage_source_log_left_seconds < max_over_time(afterimage_source_log_left_seconds[7d]) / 2
          and afterimage_source_log_left_seconds < 86400
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Unread changes of {{ $labels.source }} may be dropped in {{ $value | humanizeDuration }}"

      - alert: AfterimageSinkFailing
        expr: afterimage_sink_up == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The sink {{ $labels.sink }} is not sending; system.status says why" }

      - alert: AfterimageSinkBehind
        expr: afterimage_sink_lag_seconds > 60
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The sink {{ $labels.sink }} is {{ $value | humanizeDuration }} behind" }

      - alert: AfterimageRecordsSetAside
        expr: increase(afterimage_table_rejects_total[15m]) > 0 or increase(afterimage_sink_rejects_total[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.table }}{{ $labels.sink }} has new rows in system.rejects" }
