"""JSON:API replies, read leniently: servers differ in what they leave out."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict


class Resource(BaseModel):
    model_config = ConfigDict(defer_build=True)

    id: str = ""
    type: str = ""
    attributes: dict[str, Any] | None = None
    relationships: dict[str, Any] | None = None

    def get(self, *path: str) -> Any:
        return dig(self.attributes, *path)

    def text(self, *path: str) -> str:
        return value if isinstance(value := self.get(*path), str) else ""

    def count(self, *path: str) -> int | None:
        return value if isinstance(value := self.get(*path), int) else None

    def time(self, *path: str) -> datetime | None:
        try:
            moment = datetime.fromisoformat(self.text(*path))
        except ValueError:
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def related_ids(self, name: str) -> list[str]:
        data = dig(self.relationships, name, "data")
        return [str(dig(item, "id")) for item in (data if isinstance(data, list) else [data]) if dig(item, "id")]

    def related_id(self, name: str) -> str | None:
        return next(iter(self.related_ids(name)), None)

    def related_type(self, name: str) -> str | None:
        return kind if isinstance(kind := dig(self.relationships, name, "data", "type"), str) else None


class JsonApiDocument(BaseModel):
    model_config = ConfigDict(defer_build=True)

    data: list[Resource] | Resource
    included: list[Resource] | None = None
    meta: dict[str, Any] | None = None

    @property
    def items(self) -> list[Resource]:
        return self.data if isinstance(self.data, list) else [self.data]

    @property
    def item(self) -> Resource:
        return next(iter(self.items), None) or Resource()

    @property
    def has_next_page(self) -> bool:
        return bool(self.items and dig(self.meta, "pagination", "next-page"))

    @property
    def pages_left(self) -> int | None:
        current, total = (dig(self.meta, "pagination", key) for key in ("current-page", "total-pages"))
        return total - current if isinstance(current, int) and isinstance(total, int) else None

    def related(self, resource: Resource, name: str) -> Resource | None:
        return next(iter(self.all_related(resource, name)), None)

    def all_related(self, resource: Resource, name: str) -> list[Resource]:
        """Those that the server included."""
        return [self._included[key] for key in resource.related_ids(name) if key in self._included]

    @cached_property
    def _included(self) -> dict[str, Resource]:
        return {resource.id: resource for resource in self.included or ()}


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
