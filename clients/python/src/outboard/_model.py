"""The base of the generated types."""

from typing import Self

import pydantic

from ._errors import OutboardError


class Model(pydantic.BaseModel):
    """An object from the server. Fields that this release doesn't know are ignored."""

    # Most programs meet few of the types, so each builds its validator when it is first used.
    model_config = pydantic.ConfigDict(defer_build=True, extra="ignore", populate_by_name=True, protected_namespaces=())

    @classmethod
    def _read(cls, data: object) -> Self:
        try:
            return cls.model_validate(data)
        except pydantic.ValidationError as error:
            problems = describe_problems(error)
            message = (
                f"the server sent a {cls.__name__} that this client can't read ({problems}); upgrade the older one"
            )
            raise OutboardError("bad_response", message) from None


def describe_problems(error: pydantic.ValidationError) -> str:
    """One line that names each field and what is wrong with it, without the values."""
    return "; ".join(f"{'.'.join(map(str, it['loc'])) or 'input'}: {it['msg']}" for it in error.errors())
