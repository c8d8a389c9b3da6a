# Run with `promtool test rules alerts-test.yml`. In each test `a` is in trouble, and the others must raise no alert.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tidegate", instance="a"}', values: 1 0x20}
      - {series: 'up{job="tidegate", instance="b"}', values: 1x20}
      - {series: 'up{job="other", instance="c"}', values: 0x20}
    alert_rule_test:
      - alertname: TidegateDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: tidegate, instance: a}
            exp_annotations: {summary: "Gateway a does not answer scrapes."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_requests_total{route="a", status="200", outcome="proxied"}', values: 0+90x20}
      - {series: 'tidegate_requests_total{route="a", status="502", outcome="error"}', values: 0+10x20}
      - {series: 'tidegate_requests_total{route="b", status="503", outcome="overloaded"}', values: 0+99x20}
      - {series: 'tidegate_requests_total{route="b", status="500", outcome="proxied"}', values: 0+1x20}
    alert_rule_test:
      - alertname: TidegateRouteFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, route: a}
            exp_annotations: {summary: "Over 5% of the requests of route a fail."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_requests_total{route="a", outcome="fallback"}', values: 0+30x20}
      - {series: 'tidegate_requests_total{route="a", outcome="proxied"}', values: 0+70x20}
      - {series: 'tidegate_requests_total{route="b", outcome="fallback"}', values: 0+20x20}
      - {series: 'tidegate_requests_total{route="b", outcome="proxied"}', values: 0+80x20}
    alert_rule_test:
      - alertname: TidegateRouteFallingBack
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, route: a}
            exp_annotations: {summary: "Fallbacks answer over a quarter of route a."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_circuit_breaker_state{breaker="a"}', values: 2 1 2 2 1 2 2 1 2 2 1 2 2 1 2 2}
      - {series: 'tidegate_circuit_breaker_state{breaker="b"}', values: 0x13 2 2}
    alert_rule_test:
      - alertname: TidegateBreakerOpen
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, breaker: a}
            exp_annotations: {summary: "Breaker a has not been closed for two minutes."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_upstream_servers{upstream="a", state="up"}', values: 2 0x20}
      - {series: 'tidegate_upstream_servers{upstream="b", state="up"}', values: 2x20}
      - {series: 'tidegate_upstream_servers{upstream="b", state="down"}', values: 0x20}
    alert_rule_test:
      - alertname: TidegateNoServerUp
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, upstream: a, state: up}
            exp_annotations: {summary: "Upstream a has no server that is up."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_shed_total{scope="upstream", name="a", priority="normal"}', values: 0+60x20}
      - {series: 'tidegate_shed_total{scope="upstream", name="b", priority="low"}', values: 0+60x20}
    alert_rule_test:
      - alertname: TidegateShedding
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, scope: upstream, name: a}
            exp_annotations: {summary: "The upstream a sheds normal or critical requests."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_rate_limit_decisions_total{limit="a", decision="refused"}', values: 0+30x20}
      - {series: 'tidegate_rate_limit_decisions_total{limit="a", decision="allowed"}', values: 0+70x20}
      - {series: 'tidegate_rate_limit_decisions_total{limit="b", decision="shadow_refused"}', values: 0+90x20}
    alert_rule_test:
      - alertname: TidegateLimitRefusing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, limit: a}
            exp_annotations: {summary: "Limit a refuses over a quarter of its requests."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_store_up{store="a"}', values: 1 0x20}
      - {series: 'tidegate_store_up{store="b"}', values: 1x14 0}
    alert_rule_test:
      - alertname: TidegateStoreDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, store: a}
            exp_annotations: {summary: "Store a is down; its limits follow on_store_failure."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_queue_depth{route="a", state="dead"}', values: 0 1x20}
      - {series: 'tidegate_queue_depth{route="b", state="waiting"}', values: 9x20}
    alert_rule_test:
      - alertname: TidegateDeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, route: a, state: dead}
            exp_annotations: {summary: "Queued requests of route a could not be delivered."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_config_last_reload_successful{instance="a"}', values: 1 0x20}
      - {series: 'tidegate_config_last_reload_successful{instance="b"}', values: 1x12 0x3}
    alert_rule_test:
      - alertname: TidegateReloadFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The config of a is invalid; it would not start again."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_rule_source_up{source="a"}', values: 1 0x20}
      - {series: 'tidegate_rule_source_up{source="b"}', values: 1x20}
    alert_rule_test:
      - alertname: TidegateRuleSourceDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, source: a}
            exp_annotations: {summary: "Rule source a fails; its last good rules stay in force."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_certificate_expiry_timestamp_seconds{host="a"}', values: 86400x20}
      - {series: 'tidegate_certificate_expiry_timestamp_seconds{host="b"}', values: 864000x20}
    alert_rule_test:
      - alertname: TidegateCertificateExpiring
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, host: a}
            exp_annotations: {summary: "The certificate of a is missing, or expires within 36 hours."}
