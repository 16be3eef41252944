"""The public names and signatures. Programs depend on every line of api.txt, so only add to it."""

import inspect
from pathlib import Path

import pytest

from scripts import reference

pytestmark = pytest.mark.mpi

RECORDED = Path(__file__).with_name("api.txt").read_text().splitlines()


def described(name, thing):
    yield reference.spelled(name, thing)
    if inspect.isclass(thing) and thing not in reference.KINDS:
        ours = (line.removeprefix(f"{name}.") for line in RECORDED if line.startswith(f"{name}."))
        for member in sorted(reference.members(thing) | {line.partition("(")[0] for line in ours}):
            yield reference.spelled(f"{name}.{member}", getattr(thing, member))


def test_the_public_surface_is_as_recorded():
    things = [each for package in reference.PACKAGES for each in reference.public(package)]
    lines = [line for each in [*things, *reference.RESULTS.items()] for line in described(*each)]
    assert sorted(lines) == sorted(RECORDED)


def test_every_public_name_says_what_it_does():
    for package in reference.PACKAGES:
        assert not [name for name, thing in reference.public(package) if not thing.__doc__]


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.text(), "run `make reference`"
