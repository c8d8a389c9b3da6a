# Alert rules for Prometheus. They expect the scrape job to be named `tidegate`.
groups:
  - name: tidegate
    rules:
      - alert: TidegateDown
        expr: up{job="tidegate"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Gateway {{ $labels.instance }} does not answer scrapes."}

      - alert: TidegateRouteFailing
        expr: |
          sum by (route) (rate(tidegate_requests_total{status=~"5..", outcome=~"proxied|error"}[5m]))
            / sum by (route) (rate(tidegate_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 5% of the requests of route {{ $labels.route }} fail."}

      - alert: TidegateRouteFallingBack
        expr: |
          sum by (route) (rate(tidegate_requests_total{outcome="fallback"}[5m]))
            / sum by (route) (rate(tidegate_requests_total[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Fallbacks answer over a quarter of route {{ $labels.route }}."}

      - alert: TidegateBreakerOpen
        expr: tidegate_circuit_breaker_state > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Breaker {{ $labels.breaker }} has not been closed for two minutes."}

      - alert: TidegateNoServerUp
        expr: tidegate_upstream_servers{state="up"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Upstream {{ $labels.upstream }} has no server that is up."}

      - alert: TidegateShedding
        expr: sum by (scope, name) (rate(tidegate_shed_total{priority!="low"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.scope }} {{ $labels.name }} sheds normal or critical requests."}

      - alert: TidegateLimitRefusing
        expr: |
          sum by (limit) (rate(tidegate_rate_limit_decisions_total{decision="refused"}[5m]))
            / sum by (limit) (rate(tidegate_rate_limit_decisions_total[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Limit {{ $labels.limit }} refuses over a quarter of its requests."}

      - alert: TidegateStoreDown
        expr: tidegate_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Store {{ $labels.store }} is down; its limits follow on_store_failure."}

      - alert: TidegateDeadLetters
        expr: tidegate_queue_depth{state="dead"} > 0
        labels: {severity: warning}
        annotations: {summary: "Queued requests of route {{ $labels.route }} could not be delivered."}

      - alert: TidegateReloadFailed
        expr: tidegate_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The config of {{ $labels.instance }} is invalid; it would not start again."}

      - alert: TidegateRuleSourceDown
        expr: tidegate_rule_source_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Rule source {{ $labels.source }} fails; its last good rules stay in force."}

      - alert: TidegateCertificateExpiring
        expr: tidegate_certificate_expiry_timestamp_seconds - time() < 36 * 3600
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "The certificate of {{ $labels.host }} is missing, or expires within 36 hours."}
