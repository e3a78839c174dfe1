# Run with `promtool test rules`. Each alert must fire for the sick campaign and not for the well one.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="offerpilot",instance="a"}', values: 0x200}
      - {series: 'up{job="offerpilot",instance="b"}', values: 1x100 0x100}
    alert_rule_test:
      - {eval_time: 1h, alertname: OfferpilotServiceDown}
      - eval_time: 3h
        alertname: OfferpilotServiceDown
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "No replica answers Prometheus"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_redis_up{campaign="sick"}', values: 0x200}
      - {series: 'offerpilot_redis_up{campaign="well"}', values: 1x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotRedisDown
        exp_alerts:
          - exp_labels: {campaign: sick, severity: page}
            exp_annotations: {summary: "A replica cannot write to Redis"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_slack{campaign="sick"}', values: -1x200}
      - {series: 'offerpilot_slack{campaign="well"}', values: 0x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotUnderFloor
        exp_alerts:
          - exp_labels: {campaign: sick, severity: page}
            exp_annotations: {summary: "Realised PPP is under the floor"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_requests_total{campaign="sick",code="503"}', values: 0+5x200}
      - {series: 'offerpilot_requests_total{campaign="well",code="503"}', values: 0+1x200}
      - {series: 'offerpilot_requests_total{campaign="sick",code="200"}', values: 0+200x200}
      - {series: 'offerpilot_requests_total{campaign="well",code="200"}', values: 0+200x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotErrors
        exp_alerts:
          - exp_labels: {campaign: sick, severity: page}
            exp_annotations: {summary: "Over 1% of requests fail"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_fallbacks_total{campaign="sick"}', values: 0+5x200}
      - {series: 'offerpilot_fallbacks_total{campaign="well"}', values: 0+1x200}
      - {series: 'offerpilot_requests_total{campaign="sick",endpoint="offer"}', values: 0+200x200}
      - {series: 'offerpilot_requests_total{campaign="well",endpoint="offer"}', values: 0+200x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotFallbacks
        exp_alerts:
          - exp_labels: {campaign: sick, severity: page}
            exp_annotations: {summary: "Over 1% of offers are fallbacks"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_fallbacks_dropped_total{campaign="sick"}', values: 0x175 1x25}
      - {series: 'offerpilot_fallbacks_dropped_total{campaign="well"}', values: 1x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotFallbacksDropped
        exp_alerts:
          - exp_labels: {campaign: sick, severity: ticket}
            exp_annotations: {summary: "Some fallback offers were never booked"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_request_seconds_bucket{campaign="sick",endpoint="offer",le="0.05"}', values: 0+90x200}
      - {series: 'offerpilot_request_seconds_bucket{campaign="well",endpoint="offer",le="0.05"}', values: 0+100x200}
      - {series: 'offerpilot_request_seconds_bucket{campaign="sick",endpoint="offer",le="1"}', values: 0+100x200}
      - {series: 'offerpilot_request_seconds_bucket{campaign="well",endpoint="offer",le="1"}', values: 0+100x200}
      - {series: 'offerpilot_request_seconds_bucket{campaign="sick",endpoint="offer",le="+Inf"}', values: 0+100x200}
      - {series: 'offerpilot_request_seconds_bucket{campaign="well",endpoint="offer",le="+Inf"}', values: 0+100x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotSlow
        exp_alerts:
          - exp_labels: {campaign: sick, severity: ticket}
            exp_annotations: {summary: "The p99 of /offer is over 50 ms"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_windows_breached_total{campaign="sick"}', values: 0+10x200}
      - {series: 'offerpilot_windows_breached_total{campaign="well"}', values: 0+3x200}
      - {series: 'offerpilot_windows_total{campaign="sick"}', values: 0+100x200}
      - {series: 'offerpilot_windows_total{campaign="well"}', values: 0+100x200}
      - {series: 'offerpilot_window_risk{campaign="sick"}', values: 0.02x200}
      - {series: 'offerpilot_window_risk{campaign="well"}', values: 0.02x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotWindowsBreached
        exp_alerts:
          - exp_labels: {campaign: sick, severity: ticket}
            exp_annotations: {summary: "Windows fall under the floor at over three times window_risk"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_window_share{campaign="sick"}', values: 0.02x200}
      - {series: 'offerpilot_window_share{campaign="well"}', values: 0.1x200}
      - {series: 'offerpilot_min_share{campaign="sick"}', values: 0.1x200}
      - {series: 'offerpilot_min_share{campaign="well"}', values: 0.1x200}
      - {series: 'offerpilot_usage_overrides_total{campaign="sick"}', values: 0+1x200}
      - {series: 'offerpilot_usage_overrides_total{campaign="well"}', values: 0+1x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotUsageFloorMissed
        exp_alerts:
          - exp_labels: {campaign: sick, severity: ticket}
            exp_annotations: {summary: "An offer has been short of min_share for two hours"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_learned_purchases_total{campaign="sick"}', values: 0x200}
      - {series: 'offerpilot_learned_purchases_total{campaign="well"}', values: 0+9x200}
      - {series: 'offerpilot_predicted_purchases_total{campaign="sick"}', values: 0+10x200}
      - {series: 'offerpilot_predicted_purchases_total{campaign="well"}', values: 0+10x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotCalibrationDrift
        exp_alerts:
          - exp_labels: {campaign: sick, severity: ticket}
            exp_annotations: {summary: "Purchases differ from the prediction by a factor over 1.5"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_late_outcomes_total{campaign="sick"}', values: 0+1x200}
      - {series: 'offerpilot_late_outcomes_total{campaign="well"}', values: 0x170 1x30}
      - {series: 'offerpilot_purchases_total{campaign="sick"}', values: 0+10x200}
      - {series: 'offerpilot_purchases_total{campaign="well"}', values: 0+10x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotLateOutcomes
        exp_alerts:
          - exp_labels: {campaign: sick, severity: ticket}
            exp_annotations: {summary: "Over 2% of purchases are reported late"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_segment_overflows_total{campaign="sick"}', values: 0+1x200}
      - {series: 'offerpilot_segment_overflows_total{campaign="well"}', values: 7x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotSegmentsFull
        exp_alerts:
          - exp_labels: {campaign: sick, severity: ticket}
            exp_annotations: {summary: "There are more segments than max_segments"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_learner_lag_seconds{campaign="sick"}', values: 0+60x200}
      - {series: 'offerpilot_learner_lag_seconds{campaign="well"}', values: 1x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotLearnerStalled
        exp_alerts:
          - exp_labels: {campaign: sick, severity: ticket}
            exp_annotations: {summary: "The policy has stopped learning"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_sidecar_lag_seconds{campaign="sick"}', values: 0+60x200}
      - {series: 'offerpilot_sidecar_lag_seconds{campaign="well"}', values: 1x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotSidecarStalled
        exp_alerts:
          - exp_labels: {campaign: sick, severity: page}
            exp_annotations: {summary: "Events are not being archived, so Redis is filling"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_sidecar_failures_total{campaign="sick",task="evaluate"}', values: 0x150 1x50}
      - {series: 'offerpilot_sidecar_failures_total{campaign="well",task="evaluate"}', values: 0x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotSidecarJobFailing
        exp_alerts:
          - exp_labels: {campaign: sick, severity: ticket}
            exp_annotations: {summary: "A scheduled job of the sidecar failed"}

  - interval: 1m
    input_series:
      - {series: 'offerpilot_redis_memory_share{campaign="rising"}', values: 0+0.0014x200}
      - {series: 'offerpilot_redis_memory_share{campaign="sick"}', values: 0.85x200}
      - {series: 'offerpilot_redis_memory_share{campaign="well"}', values: 0.2+0.0002x200}
    alert_rule_test:
      - eval_time: 3h
        alertname: OfferpilotRedisFilling
        exp_alerts:
          - exp_labels: {campaign: rising, severity: ticket}
            exp_annotations: {summary: "Redis is half full, or will be full within 12 hours"}
          - exp_labels: {campaign: sick, severity: ticket}
            exp_annotations: {summary: "Redis is half full, or will be full within 12 hours"}
      - eval_time: 3h
        alertname: OfferpilotRedisNearlyFull
        exp_alerts:
          - exp_labels: {campaign: sick, severity: page}
            exp_annotations: {summary: "Redis is over 80% full, and takes no sales once it is full"}
