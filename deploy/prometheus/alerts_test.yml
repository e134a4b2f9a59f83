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
  - name: IbldsDeadLetters fires for refusals before the first scrape
    interval: 1m
    input_series:
      - series: 'iblds_dead_letters_total{consumer="learner"}'
        values: _x25 50000x5
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsDeadLetters
        exp_alerts:
          - exp_labels: {consumer: learner, severity: warning}
            exp_annotations:
              summary: "Records are being refused."
  - name: IbldsDeadLetters fires for refusals before the first scrape after a restart
    interval: 1m
    input_series:
      - series: 'iblds_dead_letters_total{consumer="learner"}'
        values: 0x5 _x20 50000x5
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsDeadLetters
        exp_alerts:
          - exp_labels: {consumer: learner, severity: warning}
            exp_annotations:
              summary: "Records are being refused."
  - name: IbldsDeadLetters is quiet after a gap in the scrapes
    interval: 1m
    input_series:
      - series: 'iblds_dead_letters_total{consumer="learner"}'
        values: 7x10 _x14 7x6
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsDeadLetters
        exp_alerts: []
  - name: IbldsDeadLetters is quiet for a new worker
    interval: 1m
    input_series:
      - series: 'iblds_dead_letters_total{consumer="learner"}'
        values: _x25 0x5
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsDeadLetters
        exp_alerts: []

  - name: IbldsErrorsRose fires
    interval: 1m
    input_series:
      - series: 'iblds_alarms_total{stream="s", learner="l", instance="a"}'
        values: 2x25 3x5
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsErrorsRose
        exp_alerts:
          - exp_labels: {stream: s, learner: l, severity: warning}
            exp_annotations:
              summary: "The model's errors have clearly risen."
  - name: IbldsErrorsRose is quiet when the last alarm was long ago
    interval: 1m
    input_series:
      - series: 'iblds_alarms_total{stream="s", learner="l", instance="a"}'
        values: 2x5 3x25
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsErrorsRose
        exp_alerts: []
  - name: IbldsErrorsRose is quiet when another worker takes the stream over
    interval: 1m
    input_series:
      - series: 'iblds_alarms_total{stream="s", learner="l", instance="a"}'
        values: 3x22 stale
      - series: 'iblds_alarms_total{stream="s", learner="l", instance="b"}'
        values: _x25 3x5
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsErrorsRose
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
  - name: IbldsWorkerDown fires when the champion is gone and a challenger is up
    interval: 1m
    input_series:
      - series: 'up{job="learner", instance="b"}'
        values: 1x30
      - series: 'up{job="metrics"}'
        values: 1x30
      - series: 'iblds_worker_records_total{consumer="challenger"}'
        values: 0+9x30
      - series: 'iblds_worker_records_total{consumer="learner"}'
        values: 0+9x20 stale
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsWorkerDown
        exp_alerts:
          - exp_labels: {job: learner, severity: critical}
            exp_annotations:
              summary: "A worker does not answer, or there is none."
  - name: IbldsWorkerDown is quiet when a worker was replaced
    interval: 1m
    input_series:
      - series: 'up{job="learner", instance="b"}'
        values: 1x30
      - series: 'up{job="metrics"}'
        values: 1x30
      - series: 'iblds_worker_records_total{consumer="challenger"}'
        values: 0+9x30
      - series: 'iblds_worker_records_total{consumer="learner", instance="a"}'
        values: 0+9x20 stale
      - series: 'iblds_worker_records_total{consumer="learner", instance="c"}'
        values: _x21 0+9x9
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsWorkerDown
        exp_alerts: []

  - name: IbldsRecallFalling fires for served answers
    interval: 1m
    input_series:
      - series: 'iblds_served_recall{stream="s", learner="l", window="recent"}'
        values: 0.4x30
      - series: 'iblds_served_recall{stream="s", learner="l", window="all"}'
        values: 0.8x30
      - series: 'iblds_recent_outcomes{stream="s", learner="l", outcome="false_negative"}'
        values: 120x30
      - series: 'iblds_recent_outcomes{stream="s", learner="l", outcome="true_negative"}'
        values: 19000x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsRecallFalling
        exp_alerts:
          - exp_labels: {stream: s, learner: l, severity: warning}
            exp_annotations:
              summary: "The model finds far fewer of the positives than it used to."
  - name: IbldsRecallFalling fires with no relay
    interval: 1m
    input_series:
      - series: 'iblds_recall{stream="s", learner="l", window="recent"}'
        values: 0.4x30
      - series: 'iblds_recall{stream="s", learner="l", window="all"}'
        values: 0.8x30
      - series: 'iblds_recent_outcomes{stream="s", learner="l", outcome="false_negative"}'
        values: 120x30
      - series: 'iblds_recent_outcomes{stream="s", learner="l", outcome="true_negative"}'
        values: 19000x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsRecallFalling
        exp_alerts:
          - exp_labels: {stream: s, learner: l, severity: warning}
            exp_annotations:
              summary: "The model finds far fewer of the positives than it used to."
  - name: IbldsRecallFalling is quiet for a small dip
    interval: 1m
    input_series:
      - series: 'iblds_served_recall{stream="s", learner="l", window="recent"}'
        values: 0.7x30
      - series: 'iblds_served_recall{stream="s", learner="l", window="all"}'
        values: 0.8x30
      - series: 'iblds_recent_outcomes{stream="s", learner="l", outcome="false_negative"}'
        values: 120x30
      - series: 'iblds_recent_outcomes{stream="s", learner="l", outcome="true_negative"}'
        values: 19000x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsRecallFalling
        exp_alerts: []
  - name: IbldsRecallFalling is quiet when a few positives decide
    interval: 1m
    input_series:
      - series: 'iblds_served_recall{stream="s", learner="l", window="recent"}'
        values: 0.4x30
      - series: 'iblds_served_recall{stream="s", learner="l", window="all"}'
        values: 0.8x30
      - series: 'iblds_recent_outcomes{stream="s", learner="l", outcome="false_negative"}'
        values: 8x30
      - series: 'iblds_recent_outcomes{stream="s", learner="l", outcome="true_negative"}'
        values: 19000x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsRecallFalling
        exp_alerts: []

  - name: IbldsOneClass fires
    interval: 1m
    input_series:
      - series: 'iblds_known_classes{stream="s", learner="l"}'
        values: 1x30
      - series: 'iblds_examples_total{stream="s", learner="l"}'
        values: 0+100x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsOneClass
        exp_alerts:
          - exp_labels: {stream: s, learner: l, severity: warning}
            exp_annotations:
              summary: "The model has only ever seen one label."
  - name: IbldsOneClass is quiet for a young model
    interval: 1m
    input_series:
      - series: 'iblds_known_classes{stream="s", learner="l"}'
        values: 1x30
      - series: 'iblds_examples_total{stream="s", learner="l"}'
        values: 0+10x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsOneClass
        exp_alerts: []
  - name: IbldsOneClass is quiet with two classes
    interval: 1m
    input_series:
      - series: 'iblds_known_classes{stream="s", learner="l"}'
        values: 2x30
      - series: 'iblds_examples_total{stream="s", learner="l"}'
        values: 0+100x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsOneClass
        exp_alerts: []

  - name: IbldsLabelsMissing fires while a gap is open, and not after it
    interval: 1m
    input_series:
      - series: 'iblds_warnings_total{consumer="relay", kind="missing_labels"}'
        values: 0+60x15 900x15
    alert_rule_test:
      - eval_time: 10m
        alertname: IbldsLabelsMissing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The labels are incomplete, so the job has stopped learning."
      - eval_time: 30m
        alertname: IbldsLabelsMissing
        exp_alerts: []

  - name: IbldsFlagsUnconfirmed fires, and is quiet once a flag is confirmed
    interval: 1m
    input_series:
      - series: 'iblds_unconfirmed_positives{stream="s", learner="l"}'
        values: 0+1x30 0x10
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsFlagsUnconfirmed
        exp_alerts:
          - exp_labels: {stream: s, learner: l, severity: warning}
            exp_annotations:
              summary: "Flagged events have stopped getting labels, probably because they are blocked."
      - eval_time: 35m
        alertname: IbldsFlagsUnconfirmed
        exp_alerts: []

  - name: IbldsFlagRateChanged is quiet for a new job and a steady one, and fires when the flags stop
    interval: 5m
    input_series:
      - series: 'iblds_flags_total{consumer="learner", action="flagged"}'
        values: 0+1x599 600x200
    alert_rule_test:
      - eval_time: 28h
        alertname: IbldsFlagRateChanged
        exp_alerts: []
      - eval_time: 50h
        alertname: IbldsFlagRateChanged
        exp_alerts: []
      - eval_time: 65h
        alertname: IbldsFlagRateChanged
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The job flags over twice, or under half, as many events as on the day before."

  - name: IbldsMiscalibrated fires
    interval: 1m
    input_series:
      - series: 'iblds_served_predicted_rate{stream="s", learner="l", window="recent"}'
        values: 0.005x90
      - series: 'iblds_served_positive_rate{stream="s", learner="l", window="recent"}'
        values: 0.01x90
      - series: 'iblds_served_recent_outcomes{stream="s", learner="l", outcome="false_negative"}'
        values: 200x90
    alert_rule_test:
      - eval_time: 90m
        alertname: IbldsMiscalibrated
        exp_alerts:
          - exp_labels: {stream: s, learner: l, severity: warning}
            exp_annotations:
              summary: "The served probabilities are far from the true share of positives."
  - name: IbldsMiscalibrated is quiet for a small error
    interval: 1m
    input_series:
      - series: 'iblds_served_predicted_rate{stream="s", learner="l", window="recent"}'
        values: 0.012x90
      - series: 'iblds_served_positive_rate{stream="s", learner="l", window="recent"}'
        values: 0.01x90
      - series: 'iblds_served_recent_outcomes{stream="s", learner="l", outcome="false_negative"}'
        values: 200x90
    alert_rule_test:
      - eval_time: 90m
        alertname: IbldsMiscalibrated
        exp_alerts: []
  - name: IbldsMiscalibrated is quiet with few positives
    interval: 1m
    input_series:
      - series: 'iblds_served_predicted_rate{stream="s", learner="l", window="recent"}'
        values: 0.005x90
      - series: 'iblds_served_positive_rate{stream="s", learner="l", window="recent"}'
        values: 0.01x90
      - series: 'iblds_served_recent_outcomes{stream="s", learner="l", outcome="false_negative"}'
        values: 8x90
    alert_rule_test:
      - eval_time: 90m
        alertname: IbldsMiscalibrated
        exp_alerts: []

  - name: IbldsEntityHistoryFull fires
    interval: 1m
    input_series:
      - series: 'iblds_entity_history_fill{consumer="relay", table="pairs"}'
        values: 0.95x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsEntityHistoryFull
        exp_alerts:
          - exp_labels: {table: pairs, severity: warning}
            exp_annotations:
              summary: "The entity history is nearly full, and will drop its idlest rows."
  - name: IbldsEntityHistoryFull is quiet with room
    interval: 1m
    input_series:
      - series: 'iblds_entity_history_fill{consumer="relay", table="pairs"}'
        values: 0.5x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsEntityHistoryFull
        exp_alerts: []

  - name: IbldsLabelsLost fires for late labels
    interval: 1m
    input_series:
      - series: 'iblds_relay_labels_total{partition="0", outcome="late"}'
        values: 0+5x30
      - series: 'iblds_relay_unmatched_labels{partition="0"}'
        values: 0x30
      - series: 'iblds_relay_labels_total{partition="0", outcome="joined"}'
        values: 0+10x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsLabelsLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Labels come too late, or find no event."
  - name: IbldsLabelsLost fires for labels with no event
    interval: 1m
    input_series:
      - series: 'iblds_relay_labels_total{partition="0", outcome="late"}'
        values: 0x30
      - series: 'iblds_relay_unmatched_labels{partition="0"}'
        values: 0+5x30
      - series: 'iblds_relay_labels_total{partition="0", outcome="joined"}'
        values: 0x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsLabelsLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Labels come too late, or find no event."
  - name: IbldsLabelsLost fires with no relay
    interval: 1m
    input_series:
      - series: 'iblds_unmatched_labels_total{stream="s", learner="l"}'
        values: 0+5x30
      - series: 'iblds_examples_total{stream="s", learner="l"}'
        values: 0+10x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsLabelsLost
        exp_alerts:
          - exp_labels: {stream: s, learner: l, severity: warning}
            exp_annotations:
              summary: "Labels come too late, or find no event."
  - name: IbldsLabelsLost is quiet for a few among many, and for old ones
    interval: 1m
    input_series:
      - series: 'iblds_relay_labels_total{partition="0", outcome="late"}'
        values: 0+1x30
      - series: 'iblds_relay_unmatched_labels{partition="0"}'
        values: 900x30
      - series: 'iblds_relay_labels_total{partition="0", outcome="joined"}'
        values: 0+100x30
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsLabelsLost
        exp_alerts: []

  - name: IbldsInputDrifting fires
    interval: 1m
    input_series:
      - series: 'iblds_drifting_features{stream="s", learner="l"}'
        values: 0x10 1x20
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsInputDrifting
        exp_alerts:
          - exp_labels: {stream: s, severity: warning}
            exp_annotations:
              summary: "A feature of the queries has moved far from its past."
  - name: IbldsInputDrifting is quiet for a passing burst
    interval: 1m
    input_series:
      - series: 'iblds_drifting_features{stream="s", learner="l"}'
        values: 0x24 1x6
    alert_rule_test:
      - eval_time: 30m
        alertname: IbldsInputDrifting
        exp_alerts: []
