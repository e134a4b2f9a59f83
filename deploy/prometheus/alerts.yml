# docs/deployment.md has a runbook line for each alert.
groups:
  - name: iblds
    rules:
      - alert: IbldsErrorsRose
        # The count is checkpointed, so a worker that takes a stream over goes on from it.
        expr: >-
          max by (stream, learner) (iblds_alarms_total)
          > min by (stream, learner) (min_over_time(iblds_alarms_total[15m]))
        labels: {severity: warning}
        annotations:
          summary: "The model's errors have clearly risen."
      - alert: IbldsInputDrifting
        expr: >-
          max by (stream) (iblds_drifting_features) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A feature of the queries has moved far from its past."
      - alert: IbldsAccuracyBelowNoChange
        expr: >-
          sum by (stream, learner) (rate(iblds_correct_total[10m]))
          < sum by (stream, learner) (rate(iblds_baseline_correct_total{baseline="no_change"}[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Repeating the last label does better than the model."
      - alert: IbldsRecallFalling
        expr: >-
          (
            max by (stream, learner) (iblds_served_recall{window="recent"})
            < 0.7 * max by (stream, learner) (iblds_served_recall{window="all"})
            or max by (stream, learner) (iblds_recall{window="recent"})
            < 0.7 * max by (stream, learner) (iblds_recall{window="all"})
          ) and sum by (stream, learner) (
            iblds_recent_outcomes{outcome=~"true_positive|false_negative"}
          ) >= 50
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The model finds far fewer of the positives than it used to."
      - alert: IbldsOneClass
        expr: >-
          max by (stream, learner) (iblds_known_classes) == 1
          and max by (stream, learner) (iblds_examples_total) >= 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The model has only ever seen one label."
      - alert: IbldsLabelsMissing
        expr: >-
          sum(rate(iblds_warnings_total{kind="missing_labels"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The labels are incomplete, so the job has stopped learning."
      - alert: IbldsFlagsUnconfirmed
        expr: >-
          max by (stream, learner) (iblds_unconfirmed_positives) >= 15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Flagged events have stopped getting labels, probably because they are blocked."
      - alert: IbldsFlagRateChanged
        # This needs two days of samples, so it is quiet for a new job.
        expr: >-
          (
            sum(increase(iblds_flags_total[1d])) > 2 * sum(increase(iblds_flags_total[1d] offset 1d)) + 20
            or 2 * sum(increase(iblds_flags_total[1d])) + 20 < sum(increase(iblds_flags_total[1d] offset 1d))
          ) and count(iblds_flags_total offset 2d)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The job flags over twice, or under half, as many events as on the day before."
      - alert: IbldsMiscalibrated
        # 0.405 is the logarithm of 1.5.
        expr: >-
          abs(ln(
            max by (stream, learner) (iblds_served_predicted_rate{window="recent"})
            / max by (stream, learner) (iblds_served_positive_rate{window="recent"})
          )) > 0.405
          and sum by (stream, learner) (
            iblds_served_recent_outcomes{outcome=~"true_positive|false_negative"}
          ) >= 50
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The served probabilities are far from the true share of positives."
      - alert: IbldsEntityHistoryFull
        expr: >-
          max by (table) (iblds_entity_history_fill) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The entity history is nearly full, and will drop its idlest rows."
      - alert: IbldsLabelsLost
        # In a relay, and then in a learner that awaits labels itself.
        expr: >-
          sum(increase(iblds_relay_labels_total{outcome="late"}[1h]))
          + clamp_min(sum(delta(iblds_relay_unmatched_labels[1h])), 0)
          > clamp_min(0.1 * sum(increase(iblds_relay_labels_total{outcome="joined"}[1h])), 10)
          or sum by (stream, learner) (increase(iblds_unmatched_labels_total[1h]))
          > clamp_min(0.1 * sum by (stream, learner) (increase(iblds_examples_total[1h])), 10)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Labels come too late, or find no event."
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
        # `increase` misses what a worker refused before its first scrape.
        expr: >-
          sum by (consumer) (increase(iblds_dead_letters_total[10m])) > 0
          or sum by (consumer) (
            iblds_dead_letters_total > 0
            unless iblds_dead_letters_total == last_over_time(iblds_dead_letters_total[1h] offset 10m)
          )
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
        # A name that stops resolving leaves no `up` behind, so the last part goes by what was there.
        expr: >-
          min by (job) (up{job=~"learner|challenger|relay|gateway|metrics"}) == 0
          or absent(up{job="learner"}) or absent(up{job="metrics"})
          or group by (job) (label_replace(
            group by (consumer) (max_over_time(iblds_worker_records_total[1h]))
            unless group by (consumer) (iblds_worker_records_total),
            "job", "$1", "consumer", "(.*)"
          ))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A worker does not answer, or there is none."
