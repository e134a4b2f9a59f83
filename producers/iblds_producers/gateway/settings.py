"""The gateway's settings and size limits."""

from dataclasses import dataclass

from iblds.errors import SettingsError
from iblds.settings import check_ranges, setting

MAX_BODY_BYTES, MAX_BATCH_RECORDS = 4_000_000, 1_000
MAX_BYTES_IN_FLIGHT = 16 * MAX_BODY_BYTES


@dataclass(frozen=True)
class GatewaySettings:
    """The gateway's address, authentication, timeout and load limit."""

    host: str = setting("127.0.0.1", "The address to listen on.")
    port: int = setting(
        8080,
        "The port to listen on. 0 picks a free port, which is logged.",
        minimum=0,
        maximum=65_535,
    )
    token: str | None = setting(None, "The bearer token that callers need. Prefer IBLDS_TOKEN.")
    allow_anonymous: bool = setting(
        False, "Require no token, even on an address other than loopback."
    )
    allow_explain: bool = setting(False, "Allow `explain`, which reveals stored records.")
    timeout: float = setting(5.0, "Seconds that a request may take.", minimum=0.01, maximum=600)
    max_in_flight: int = setting(
        2_000, "Maximum number of records in flight. Further requests get status 429.", minimum=1
    )

    def __post_init__(self) -> None:
        check_ranges(self)
        if self.token is not None and not (self.token.strip() and self.token.isascii()):
            raise SettingsError("--token must be ASCII text, and not empty")

    @property
    def max_batch_records(self) -> int:
        return min(MAX_BATCH_RECORDS, self.max_in_flight)

    def check_may_listen(self, *, is_loopback: bool) -> None:
        """Raises if the gateway would be open to the network without the user's consent."""
        if not (is_loopback or self.token or self.allow_anonymous):
            raise SettingsError(
                f"anyone who reaches {self.host} could ask and teach the models: set a bearer "
                "token in IBLDS_TOKEN or --token, or pass --allow-anonymous"
            )
