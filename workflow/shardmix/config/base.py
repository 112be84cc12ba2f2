"""What all parts of the config's model are built from."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from shardmix.errors import did_you_mean


def refuse(condition: object, message: str) -> None:
    """Fail a validator with this message if the condition holds."""
    if condition:
        raise ValueError(message)


class ConfigSection(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_default=True, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            unknown = [f"unknown key '{key}'. {did_you_mean(str(key), keys)}" for key in data if key not in keys]
            refuse(unknown, " ".join(unknown))
        return data
