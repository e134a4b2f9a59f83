"""Finds the partition that a producer gives each stream once the input topic has been resized."""

from collections.abc import Callable, Iterable

from confluent_kafka import consistent, murmur2

from iblds.errors import SettingsError, quoted

# The default partitioners of Java's producers and of librdkafka.
PARTITIONERS: dict[str, Callable[[bytes, int], int]] = {"murmur2": murmur2, "crc32": consistent}


class Placement:
    """Infers each stream's partitioner from the partitions on which the stream has been seen."""

    def __init__(self, partitions: int, partitioner: str | None) -> None:
        """A `partitioner` that is given holds for all streams."""
        self._partitions, self._partitioner = partitions, partitioner
        self._possible: dict[str, set[str]] = {}

    def observe(self, stream: str, partition: int, counts: Iterable[int]) -> None:
        """Notes a stream's partition, from a time when the topic had one of `counts` partitions."""
        possible = self._possible.setdefault(stream, set(PARTITIONERS))
        possible &= {
            name
            for count in counts
            for name in possible
            if PARTITIONERS[name](stream.encode(), count) == partition
        }

    def homes(self) -> dict[str, int]:
        """Returns the new partition of each observed stream, or raises if one is not evident."""
        in_use = {name for names in self._possible.values() if len(names) == 1 for name in names}
        homes = {}
        for stream, possible in self._possible.items():
            names = {self._partitioner} if self._partitioner else possible & in_use or possible
            partitions = {PARTITIONERS[name](stream.encode(), self._partitions) for name in names}
            if len(partitions) != 1:
                raise SettingsError(
                    f"nothing shows to which partition stream {quoted(stream)} is now written: "
                    "pass --partitioner murmur2 for Java's producers and those of iblds, or "
                    "--partitioner crc32 for librdkafka's default"
                )
            (homes[stream],) = partitions
        return homes
