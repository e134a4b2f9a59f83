"""The options of the commands that make topics."""

from dataclasses import dataclass

from iblds.errors import SettingsError, quoted
from iblds.kafka.topics import TopicSetup
from iblds.settings import check_ranges, setting


@dataclass(frozen=True)
class TopicOptions:
    replication: int | None = setting(
        None, "By default that of the examples topic, or the broker's own.", least=1, most=1_000
    )
    topic_setting: tuple[str, ...] = setting(
        (), "For each topic that is made, as in min.insync.replicas=2."
    )

    def __post_init__(self) -> None:
        check_ranges(self)
        for text in self.topic_setting:
            if "=" not in text:
                raise SettingsError(f"--topic-setting must be NAME=VALUE, not {quoted(text)}")

    @property
    def setup(self) -> TopicSetup:
        pairs = (text.partition("=") for text in self.topic_setting)
        return TopicSetup(
            self.replication, {name.strip(): value.strip() for name, _, value in pairs}
        )
