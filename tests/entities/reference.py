"""Entity features computed from lists of all earlier events, as the definition that is tested."""

from math import asinh, exp, expm1, log1p, sqrt

HOUR, DAY = 3_600_000, 86_400_000
LIVES = {"5m": HOUR / 12, "1h": HOUR, "1d": DAY, "7d": 7 * DAY, "45d": 45 * DAY, "1y": 365 * DAY}


def features(event, earlier, labels, entities, has_default):
    """`labels` maps the id of each earlier event whose label has come to 0 or 1."""
    now, result = event["time"], {}

    def weight(other, scale):
        return exp((other["time"] - now) / LIVES[scale])

    def label_sums(events, scale):
        labelled = [other for other in events if other["id"] in labels]
        counted = events if has_default else labelled
        total = sum(weight(other, scale) * labels[other["id"]] for other in labelled)
        return total, sum(weight(other, scale) for other in counted)

    def moments(events):
        pairs = [(weight(other, "45d"), asinh(other["amount"])) for other in events]
        total = sum(share for share, _ in pairs) or 1
        mean = sum(share * value for share, value in pairs) / total
        return total, mean, sum(share * (value - mean) ** 2 for share, value in pairs) / total

    total, count = label_sums(earlier, "1y")
    usual = total / count if count else 0
    age = now - earlier[0]["time"] if earlier else 0
    for name in entities:
        own = [other for other in earlier if other[name] == event[name]]
        for scale in ("5m", "1d", "45d"):
            share = max(-expm1(-age / LIVES[scale]), 0.02)
            result[f"{name}.log_count_{scale}"] = log1p(sum(weight(o, scale) for o in own) / share)
        for scale in ("1h", "1d", "7d", "45d"):
            total, count = label_sums(earlier, scale)
            prior = 0 if has_default else (total + usual) / (count + 1)
            total, count = label_sums(own, scale)
            result[f"{name}.label_rate_{scale}"] = (total + prior) / (count + 1)
        if has_default:
            result[f"{name}.log_count_positives_1y"] = log1p(label_sums(own, "1y")[0])
            (total, count), (positives, events) = label_sums(earlier, "1y"), label_sums(own, "1y")
            result[f"{name}.log_lift_1y"] = log1p(positives) - log1p(events * total / (count + 1))
        idle, known = (now - own[-1]["time"], now - own[0]["time"]) if own else (365 * DAY, 0)
        result[f"{name}.log_seconds_since_last"] = log1p(idle / 1_000)
        result[f"{name}.log_seconds_since_first"] = log1p(min(known, 30 * DAY) / 1_000)
        count, mean, variance = moments(own)
        spread = sqrt((count * variance + moments(earlier)[2]) / (count + 1) + 1e-12)
        z_score = max(min((asinh(event["amount"]) - mean) / spread, 10), -10)
        result[f"{name}.amount_z_score"] = z_score if own else 0
    both = [other for other in earlier if all(other[name] == event[name] for name in entities)]
    pair = f"{entities[0]}.log_count_with_{entities[1]}"
    if has_default:
        result[pair.replace("count", "count_positives")] = log1p(label_sums(both, "1y")[0])
    return result | {pair: log1p(sum(weight(other, "45d") for other in both))}
