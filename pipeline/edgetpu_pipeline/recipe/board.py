"""The [board] section: where a model is deployed, and how it is checked there."""

import re

from pydantic import Field, PositiveInt, field_validator

from edgetpu_pipeline.recipe.base import Location, Section

_CORAL = r"(usb|pci|(usb|pci)?:[0-9]+)"


class BoardSection(Section):
    host: str | None = None
    local: bool = False  # This machine, in place of `host`.
    identity: Location | None = None
    host_key: str | None = None
    python: str | None = None
    device: str | None = None
    folder: str | None = None
    stop: str | None = None
    restart: str | None = None
    keep_releases: int = Field(default=3, ge=2)
    runs: PositiveInt = 200
    skip_accuracy: bool = False
    timeout_seconds: int = Field(default=120, gt=0, le=86_400)

    @field_validator("device")
    @classmethod
    def _names_a_device(cls, device: str | None) -> str | None:
        if device and not re.fullmatch(f"cpu|{_CORAL}(,{_CORAL})*", device):
            raise ValueError("should be usb, pci, usb:N, pci:N, :N or cpu, or a list of Corals with commas")
        return device

    @field_validator("host_key")
    @classmethod
    def _is_a_fingerprint(cls, fingerprint: str | None) -> str | None:
        if fingerprint and not re.fullmatch("SHA256:[A-Za-z0-9+/]{43}", fingerprint):
            raise ValueError("should be a fingerprint as `ssh-keygen -l` prints it: SHA256: and 43 characters")
        return fingerprint
