"""The `web:` key of the config file."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from pginterlock.holds.settings import check_url


class WebSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    public_url: Annotated[str, AfterValidator(check_url)] | None = Field(
        default=None, description="Where approvers reach the admin port. Notifications link to tickets under it."
    )
    request_bytes: int = Field(default=1024 * 1024, ge=1024, description="The largest request body.")
    bad_tokens_per_minute: int = Field(default=10, ge=1, description="How many wrong tokens one address may send.")
