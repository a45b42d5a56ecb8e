# Prometheus alerting rules: list this file under `rule_files`, and scrape /metrics with an admin key.
groups:
  - name: thinkrate
    rules:
      - alert: ThinkrateTaskIncident
        expr: time() - max by (key, model, task) (thinkrate_task_incident_timestamp_seconds) < 3600
        labels: { severity: warning }
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.model }} lost trust, or had a tier fail, in the last hour."
      - alert: ThinkrateReferenceFailing
        expr: max by (model) (thinkrate_reference_failing) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The reference of {{ $labels.model }} gives no replies, so cheaper tiers cannot be audited."
      - alert: ThinkrateRequestsFailing
        expr: >
          sum by (model) (rate(thinkrate_requests_total{outcome="failed"}[5m]))
          / sum by (model) (rate(thinkrate_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.model }} fail."
      - alert: ThinkrateEngineDown
        expr: min by (engine) (thinkrate_engine_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The engine {{ $labels.engine }} is not answering."
      - alert: ThinkrateOverloaded
        expr: sum(rate(thinkrate_refused_total{cause=~"queue_full|queue_timeout"}[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Requests are turned away because the engines are full.
      - alert: ThinkrateSpendDoubled
        expr: >
          sum by (model, task) (increase(thinkrate_cost_total[1h]))
          > 2 * sum by (model, task) (increase(thinkrate_cost_total[1h] offset 1w))
          and sum by (model, task) (increase(thinkrate_cost_total[1h])) > 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.model }} spends over twice what it did a week ago."
      - alert: ThinkrateLearningFailing
        expr: max(thinkrate_learning_failing) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A background job is failing. If the store is down, pins and losses of trust do not spread.
      - alert: ThinkrateConfigRefused
        expr: max(thinkrate_config_refused) == 1
        labels: { severity: warning }
        annotations:
          summary: The last change to the config file was refused. The log says why.
      - alert: ThinkrateAlertsLost
        expr: sum(increase(thinkrate_alerts_lost_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Events are not reaching --alert-url.
