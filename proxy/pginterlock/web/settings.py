"""The `web:` key of the config file."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from pginterlock.holds.settings import Seconds, check_url


def check_private(url: str) -> str:
    parts = urlsplit(check_url(url))
    if parts.scheme != "https" and parts.hostname not in ("127.0.0.1", "::1", "localhost"):
        raise ValueError("must be an https:// URL, unless it is on loopback")
    return url


Names = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]),
]


class OidcSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True)

    issuer: Annotated[str, AfterValidator(check_private)] = Field(description="The provider's issuer URL.")
    client_id: str = Field(min_length=1)
    client_secret: SecretStr | None = Field(default=None, min_length=1, description="Left out for a public client.")
    allowed_groups: Names = Field(default=(), description="Only members of one of these may sign in.")
    allowed_domains: Names = Field(default=(), description="Only addresses at one of these may sign in.")
    scopes: Names = Field(default=("email", "profile"), description="Asked for besides `openid`.")
    groups_claim: str = Field(default="groups", description="The claim that lists groups. Dots lead into an object.")
    email_claim: str = Field(default="email", description="The claim whose address becomes the approver's name.")
    trust_email: bool = Field(default=False, description="Accept an address that comes with no `email_verified`.")

    @model_validator(mode="after")
    def _not_everyone(self) -> Self:
        if not (self.allowed_groups or self.allowed_domains):
            raise ValueError("give `allowed_groups` or `allowed_domains`, or everyone at the provider could approve")
        return self


class WebSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    public_url: Annotated[str, AfterValidator(check_url)] | None = Field(
        default=None, description="Where approvers reach the admin port. Notifications link to tickets under it."
    )
    request_bytes: int = Field(default=1024 * 1024, ge=1024, description="The largest request body.")
    bad_tokens_per_minute: int = Field(default=10, ge=1, description="How many wrong tokens one address may send.")
    session_ttl: Seconds = Field(default=12 * 3_600, description="How long a browser stays signed in.")
    oidc: OidcSettings | None = Field(default=None, description="Signing in through an OpenID Connect provider.")

    @model_validator(mode="after")
    def _has_a_way_back(self) -> Self:
        if self.oidc and not self.public_url:
            raise ValueError("`oidc` needs `public_url`, to which the provider sends people back")
        return self
