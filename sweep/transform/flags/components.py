"""`COMPONENT:FLAG`: a flag for one model of a workload."""

from collections.abc import Collection, Iterable

from sweep.errors import unknown

TARGET = "target="
"""Only a component takes it: it then runs there, and not on the cell's target."""


def component_of(flag: str) -> str:
    """Empty for a flag that names none. A colon in a value, as in a node's name, is no sign."""
    return flag.partition("=")[0].rpartition(":")[0]


def bare(flag: str) -> str:
    component = component_of(flag)
    return flag[len(component) + 1 :] if component else flag


def scoped(component: str, flags: Iterable[str]) -> tuple[str, ...]:
    """The one model of a plain cell has no name, and its flags stay as they are."""
    return tuple(f"{component}:{flag}" if component else flag for flag in flags)


def foreign_component(flags: Iterable[str], components: Collection[str]) -> str | None:
    """Why these flags cannot be meant for a workload with these components, or for one model."""
    for flag in flags:
        if (name := component_of(flag)) and name not in components:
            one = f"{flag} is for a component, and this is one model. Write {bare(flag)}."
            return unknown("component", name, components) if components else one
    return None
