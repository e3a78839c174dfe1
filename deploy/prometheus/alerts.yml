# Campaign-wide figures are the same on every replica, so they take max; a replica's own take sum.
# docs/runbook.md has a section for each alert.
groups:
  - name: offerpilot
    rules:
      - alert: OfferpilotServiceDown
        expr: absent(up{job="offerpilot"} == 1)
        for: 1m
        labels: {severity: page}
        annotations: {summary: "No replica answers Prometheus"}

      - alert: OfferpilotRedisDown
        expr: min by (campaign) (offerpilot_redis_up) == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "A replica cannot write to Redis"}

      - alert: OfferpilotUnderFloor
        expr: max by (campaign) (offerpilot_slack) < 0 or max by (campaign) (offerpilot_segments_under_floor) > 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Realised PPP is under the floor"}

      - alert: OfferpilotErrors
        expr: |
          sum by (campaign) (increase(offerpilot_requests_total{code=~"5.."}[5m]))
          > 0.01 * sum by (campaign) (increase(offerpilot_requests_total[5m]))
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 1% of requests fail"}

      - alert: OfferpilotFallbacks
        expr: |
          sum by (campaign) (increase(offerpilot_fallbacks_total[5m]))
          > 0.01 * sum by (campaign) (increase(offerpilot_requests_total{endpoint="offer"}[5m]))
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 1% of offers are fallbacks"}

      - alert: OfferpilotFallbacksDropped
        expr: sum by (campaign) (increase(offerpilot_fallbacks_dropped_total[15m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "Some fallback offers were never booked"}

      - alert: OfferpilotSlow
        expr: |
          histogram_quantile(0.99, sum by (campaign, le) (rate(offerpilot_request_seconds_bucket{endpoint="offer"}[5m])))
          > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "The p99 of /offer is over 50 ms"}

      - alert: OfferpilotWindowsBreached
        expr: |
          max by (campaign) (increase(offerpilot_windows_breached_total[6h])) / max by (campaign) (increase(offerpilot_windows_total[6h]))
          > 3 * max by (campaign) (offerpilot_window_risk)
          and max by (campaign) (increase(offerpilot_windows_total[6h])) > 10000
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "Windows fall under the floor at over three times window_risk"}

      - alert: OfferpilotUsageFloorMissed
        expr: |
          min by (campaign) (offerpilot_window_share) < max by (campaign) (offerpilot_min_share)
          and max by (campaign) (increase(offerpilot_usage_overrides_total[15m])) > 0
        for: 2h
        labels: {severity: ticket}
        annotations: {summary: "An offer has been short of min_share for two hours"}

      - alert: OfferpilotCalibrationDrift
        expr: |
          abs(ln(max by (campaign) (increase(offerpilot_learned_purchases_total[2h]))
            / max by (campaign) (increase(offerpilot_predicted_purchases_total[2h])))) > 0.405
          and max by (campaign) (increase(offerpilot_predicted_purchases_total[2h])) > 100
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "Purchases differ from the prediction by a factor over 1.5"}

      - alert: OfferpilotLateOutcomes
        expr: |
          max by (campaign) (increase(offerpilot_late_outcomes_total[1h]))
          > 5 + 0.02 * sum by (campaign) (max by (campaign, arm) (increase(offerpilot_purchases_total[1h])))
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Over 2% of purchases are reported late"}

      - alert: OfferpilotSegmentsFull
        expr: max by (campaign) (increase(offerpilot_segment_overflows_total[15m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "There are more segments than max_segments"}

      - alert: OfferpilotLearnerStalled
        expr: max by (campaign) (offerpilot_learner_lag_seconds) > 60
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The policy has stopped learning"}

      - alert: OfferpilotSidecarStalled
        expr: max by (campaign) (offerpilot_sidecar_lag_seconds) > 300
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Events are not being archived, so Redis is filling"}

      # Half leaves room for the copy that a rewrite of Redis's log makes. The trend catches a fast rise sooner.
      - alert: OfferpilotRedisFilling
        expr: |
          max by (campaign) (offerpilot_redis_memory_share) > 0.5
          or (max by (campaign) (predict_linear(offerpilot_redis_memory_share[1h], 12 * 3600)) > 1
            and max by (campaign) (offerpilot_redis_memory_share) > 0.1)
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Redis is half full, or will be full within 12 hours"}

      - alert: OfferpilotRedisNearlyFull
        expr: max by (campaign) (offerpilot_redis_memory_share) > 0.8
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Redis is over 80% full, and takes no sales once it is full"}

      - alert: OfferpilotSidecarJobFailing
        expr: sum by (campaign) (increase(offerpilot_sidecar_failures_total{task!="archive"}[2h])) > 0
        labels: {severity: ticket}
        annotations: {summary: "A scheduled job of the sidecar failed"}
