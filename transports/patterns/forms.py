"""How programs give the arrays of a pattern: one by one, in lists of blocks, or as None."""

from __future__ import annotations

from typing import Any, NamedTuple


class Form(NamedTuple):
    """That of one side, or of both where a plan works in place.

    Among a plan's arrays, the first field's blocks come before the second's.
    """

    name: str  # of the argument
    fields: int
    blocks: int  # in each field
    is_listed: bool = False  # a field is a list of blocks, and not one array

    @property
    def size(self) -> int:
        """The number of its arrays."""
        return self.fields * self.blocks

    def name_of(self, number: int) -> str:
        if self.name == "fields":
            return "fields[{}][{}]".format(*divmod(number, self.blocks))
        return f"{self.name}[{number}]"

    @property
    def nesting(self) -> tuple[int, ...] | None:
        """The lengths of the lists that its arrays come in, if they do."""
        return (self.blocks,) * self.fields if self.is_listed else None


Given = tuple[tuple[Form, ...], tuple[Any, ...]]  # the form of each side, and all their arrays


def read_arrays(given: tuple[Any, ...]) -> Given:
    """Fields that are one array each, and may have come as one list."""
    if len(given) == 1 and isinstance(given[0], list | tuple):
        given = tuple(given[0])
    if not given:
        raise TypeError("arrays must have at least one array")
    return (Form("arrays", len(given), 1),), given


def read_blocks(fields: tuple[Any, ...], count: int) -> Given:
    """Fields that are lists of so many blocks, and may have come as one list."""
    if len(fields) == 1 and isinstance(fields[0], list | tuple) and fields[0]:
        fields = tuple(fields[0]) if isinstance(fields[0][0], list | tuple) else fields
    if not fields:
        raise TypeError("fields must have at least one list of blocks")
    arrays: list[Any] = []
    for number, field in enumerate(fields):
        if not isinstance(field, list | tuple):
            raise TypeError(f"fields[{number}] must be a list with an array for each start")
        if len(field) != count:
            raise ValueError(f"fields[{number}] has {len(field)} block(s) for {count} start(s)")
        arrays += field
    return (Form("fields", len(fields), count, True),), tuple(arrays)


def read_sides(src: Any, dst: Any, are_listed: list[bool]) -> Given:
    """The sides of a `redistribute`. A list has fields, unless that side's blocks are listed."""
    forms, arrays = [], []
    for name, given, is_listed in zip(("src", "dst"), (src, dst), are_listed, strict=True):
        if given is None:
            forms.append(Form(name, 0, 0))
        elif not isinstance(given, list | tuple):
            forms.append(Form(name, 1, 1))
            arrays.append(given)
        elif is_listed or not given:
            forms.append(Form(name, 1, len(given), True))
            arrays += given
        else:
            forms.append(Form(name, len(given), 1))
            arrays += given
    return tuple(forms), tuple(arrays)


def read_like(forms: tuple[Form, ...], given: tuple[Any, ...]) -> Given:
    """Other fields, for a plan that has some `forms`."""
    if len(forms) == 1:
        return read_blocks(given, forms[0].blocks) if forms[0].is_listed else read_arrays(given)
    if len(given) != 2:
        raise TypeError(f"like takes src and dst, got {len(given)} argument(s)")
    others, arrays = read_sides(*given, [form.is_listed for form in forms])
    for form, other in zip(forms, others, strict=True):
        if other.blocks != form.blocks:
            raise ValueError(
                f"{form.name} must have {form.blocks} block(s), as in the plan, got {other.blocks}"
            )
    return others, arrays
