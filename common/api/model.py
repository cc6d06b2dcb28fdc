"""What the API's models are made of. A field's docstring becomes its description in the CRD."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, WithJsonSchema
from pydantic.alias_generators import to_camel

Json = dict[str, Any]
FreeForm = Annotated[Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, frozen=True, use_attribute_docstrings=True
    )

    def dump(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """It is frozen, and pydantic would copy each default that holds a list, for every object that it parses."""
        return self

    def __or__(self, patch: Self) -> Self:
        """A copy with the fields that `patch` was given."""
        return self.model_copy(update={name: getattr(patch, name) for name in patch.model_fields_set})


def rules(*pairs: tuple[str, str]) -> Json:
    """CEL rules for the API server, each with the message that refuses."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in pairs]}
