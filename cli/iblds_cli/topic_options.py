"""Defines the options of the commands that create topics."""

from dataclasses import dataclass

from iblds.errors import SettingsError, quoted
from iblds.kafka.topics import TopicSetup
from iblds.settings import check_ranges, setting


@dataclass(frozen=True)
class TopicOptions:
    """The replication factor and the Kafka settings for new topics."""

    replication: int | None = setting(
        None,
        "The replication factor. By default, that of the examples topic, or else up to 3.",
        minimum=1,
        maximum=1_000,
    )
    topic_setting: tuple[str, ...] = setting(
        (), "A Kafka setting for each new topic, such as min.insync.replicas=2. Repeatable."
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
