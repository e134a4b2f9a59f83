# docs/deployment.md has a runbook line for each alert.
groups:
  - name: iblds
    rules:
      - alert: IbldsAccuracyBelowNoChange
        expr: >-
          sum by (stream, learner) (rate(iblds_correct_total[10m]))
          < sum by (stream, learner) (rate(iblds_baseline_correct_total{baseline="no_change"}[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Repeating the last label does better than the model."
      - alert: IbldsRepeatedShifts
        expr: >-
          sum by (stream, learner) (increase(iblds_shifts_total[15m])) > 15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The model keeps detecting shifts and discarding its memory."
      - alert: IbldsLagGrowing
        expr: >-
          sum by (consumer) (iblds_lag_records) > 1000
          and sum by (consumer) (delta(iblds_lag_records[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Input arrives faster than the workers read it."
      - alert: IbldsCheckpointStale
        expr: >-
          max by (consumer) (iblds_checkpoint_age_seconds) > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A worker has not been able to checkpoint."
      - alert: IbldsDeadLetters
        expr: >-
          sum by (consumer) (increase(iblds_dead_letters_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records are being refused."
      - alert: IbldsStreamSilent
        expr: >-
          sum by (stream, learner) (increase(iblds_examples_total[15m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A stream has had no example."
      - alert: IbldsWorkerDown
        expr: >-
          min by (job) (up{job=~"learner|metrics"}) == 0
          or absent(up{job="learner"}) or absent(up{job="metrics"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A worker does not answer, or there is none."
