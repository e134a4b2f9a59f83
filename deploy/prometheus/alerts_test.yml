rule_files: [alerts.yml]

tests:
  - name: IbldsAccuracyBelowNoChange fires
    interval: 1m
    input_series:
      - series: 'iblds_correct_total{stream="s", learner="l"}'
        values: 0+50x30
      - series: 'iblds_baseline_correct_total{stream="s", learner="l", baseline="no_change"}'
        values: 0+60x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsAccuracyBelowNoChange
        exp_alerts:
          - exp_labels: {stream: s, learner: l, severity: warning}
            exp_annotations:
              summary: "Repeating the last label does better than the model."
  - name: IbldsAccuracyBelowNoChange is quiet when the model is ahead
    interval: 1m
    input_series:
      - series: 'iblds_correct_total{stream="s", learner="l"}'
        values: 0+70x30
      - series: 'iblds_baseline_correct_total{stream="s", learner="l", baseline="no_change"}'
        values: 0+60x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsAccuracyBelowNoChange
        exp_alerts: []

  - name: IbldsRepeatedShifts fires
    interval: 1m
    input_series:
      - series: 'iblds_shifts_total{stream="s", learner="l"}'
        values: 0+2x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsRepeatedShifts
        exp_alerts:
          - exp_labels: {stream: s, learner: l, severity: warning}
            exp_annotations:
              summary: "The model keeps detecting shifts and discarding its memory."
  - name: IbldsRepeatedShifts is quiet when one shift raised a few alarms
    interval: 1m
    input_series:
      - series: 'iblds_shifts_total{stream="s", learner="l"}'
        values: 0x15 3x15
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsRepeatedShifts
        exp_alerts: []

  - name: IbldsLagGrowing fires
    interval: 1m
    input_series:
      - series: 'iblds_lag_records{consumer="learner"}'
        values: 0+500x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsLagGrowing
        exp_alerts:
          - exp_labels: {consumer: learner, severity: warning}
            exp_annotations:
              summary: "Input arrives faster than the workers read it."
  - name: IbldsLagGrowing is quiet when a backlog is shrinking
    interval: 1m
    input_series:
      - series: 'iblds_lag_records{consumer="learner"}'
        values: 90000-500x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsLagGrowing
        exp_alerts: []

  - name: IbldsCheckpointStale fires
    interval: 1m
    input_series:
      - series: 'iblds_checkpoint_age_seconds{consumer="learner"}'
        values: 0+60x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsCheckpointStale
        exp_alerts:
          - exp_labels: {consumer: learner, severity: critical}
            exp_annotations:
              summary: "A worker has not been able to checkpoint."
  - name: IbldsCheckpointStale is quiet when checkpoints succeed
    interval: 1m
    input_series:
      - series: 'iblds_checkpoint_age_seconds{consumer="learner"}'
        values: 4x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsCheckpointStale
        exp_alerts: []

  - name: IbldsDeadLetters fires
    interval: 1m
    input_series:
      - series: 'iblds_dead_letters_total{consumer="learner"}'
        values: 0x25 1x5
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsDeadLetters
        exp_alerts:
          - exp_labels: {consumer: learner, severity: warning}
            exp_annotations:
              summary: "Records are being refused."
  - name: IbldsDeadLetters is quiet when the last one was long ago
    interval: 1m
    input_series:
      - series: 'iblds_dead_letters_total{consumer="learner"}'
        values: 0x5 7x25
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsDeadLetters
        exp_alerts: []

  - name: IbldsStreamSilent fires
    interval: 1m
    input_series:
      - series: 'iblds_examples_total{stream="s", learner="l"}'
        values: 500x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsStreamSilent
        exp_alerts:
          - exp_labels: {stream: s, learner: l, severity: warning}
            exp_annotations:
              summary: "A stream has had no example."
  - name: IbldsStreamSilent is quiet when examples trickle in
    interval: 1m
    input_series:
      - series: 'iblds_examples_total{stream="s", learner="l"}'
        values: 0+1x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsStreamSilent
        exp_alerts: []

  - name: IbldsWorkerDown fires
    interval: 1m
    input_series:
      - series: 'up{job="learner"}'
        values: 1x20 0x10
      - series: 'up{job="metrics"}'
        values: 1x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsWorkerDown
        exp_alerts:
          - exp_labels: {job: learner, severity: critical}
            exp_annotations:
              summary: "A worker does not answer, or there is none."
  - name: IbldsWorkerDown is quiet when one scrape failed
    interval: 1m
    input_series:
      - series: 'up{job="learner"}'
        values: 1x28 0 1
      - series: 'up{job="metrics"}'
        values: 1x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsWorkerDown
        exp_alerts: []

  - name: IbldsWorkerDown fires when a job has no worker left
    interval: 1m
    input_series:
      - series: 'up{job="learner"}'
        values: 1x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsWorkerDown
        exp_alerts:
          - exp_labels: {job: metrics, severity: critical}
            exp_annotations:
              summary: "A worker does not answer, or there is none."
