"""The parts of `transports.node` that need no second process."""

import gc
import os
import resource
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI

import convertor
import transports
from convertor.memory.pointer import host_bytes
from tests.support.plans import committed
from transports.core.wire import Owned
from transports.node import descriptors, pending, room, segment
from transports.node.chunks import host_heap, own_file
from transports.node.heap import IDLE_BYTES, LARGE_BYTES
from transports.node.ranges import FreeRanges


@given(st.lists(st.integers(1, 30) | st.none()), st.randoms())
def test_free_ranges_hand_out_the_lowest_room_and_join_again(sizes, random):
    ranges, model, taken = FreeRanges(100), bytearray(100), []
    for size in sizes + [None] * len(sizes):
        if size:
            lowest, start = model.find(bytes(size)), ranges.take(size)
            assert start == (None if lowest < 0 else lowest)
            if start is not None:
                model[start : start + size] = b"x" * size
                taken.append((start, size))
        elif taken:
            start, size = taken.pop(random.randrange(len(taken)))
            ranges.give(start, size)
            model[start : start + size] = bytes(size)
        assert ranges.is_all_free == (not taken)


@pytest.fixture
def taken():
    """The shared memory that has been committed since the test began."""
    gc.collect(), pending.give_back_idle_memory()
    before = committed()
    return lambda: committed() - before


def test_leases_keep_their_bytes_and_all_memory_returns(taken):
    random, leases = np.random.default_rng(0), {}
    for number in range(1, 250):
        nbytes = int(2 ** random.uniform(0, 20)) if number % 50 else LARGE_BYTES + number
        leases[number] = host_bytes(host_heap.lease(nbytes), nbytes)
        leases[number].fill(number)
        if random.random() < 0.4:
            del leases[random.choice(list(leases))]
        if random.random() < 0.1:
            pending.trim(time.monotonic())
    assert all((each == number).all() for number, each in leases.items())
    assert taken() >= sum(each.nbytes for each in leases.values()) - (1 << 20)
    leases.clear()
    pending.give_back_idle_memory()
    assert taken() == 0


def test_idle_memory_is_bounded_while_the_heap_grows(taken):
    for megabytes in range(20, 60, 3):
        host_heap.lease(megabytes << 20)
        assert taken() <= IDLE_BYTES + (megabytes << 20)


def test_a_core_dump_leaves_shared_memory_out():
    comm, lease = transports.connect(MPI.COMM_SELF), host_heap.lease(1)
    mappings = Path("/proc/self/smaps").read_text().split("memfd:convertor")[1:]
    flags = [each.split("VmFlags:")[1].splitlines()[0].split() for each in mappings]
    assert comm and lease and len(flags) >= 2 and all("dd" in each for each in flags)


def test_a_c_library_without_memory_files_is_an_os_error(monkeypatch):
    monkeypatch.setattr(segment, "_libc", object())
    with pytest.raises(OSError, match="memfd_create"):
        segment.MemoryFile.new()


CGROUPS = {
    "0::/job/step": {
        "job/memory.max": 900,
        "job/memory.current": 700,
        "job/memory.stat": "file 99\nactive_file 20\ninactive_file 30",
        "job/step/memory.max": "max",
    },
    "3:cpu:/\n2:memory:/hidden": {
        "memory/memory.limit_in_bytes": 900,
        "memory/memory.usage_in_bytes": 700,
        "memory/memory.stat": "active_file 1\ntotal_active_file 20\ntotal_inactive_file 30",
    },
}


@pytest.mark.parametrize("cgroup", CGROUPS)
def test_room_is_the_least_of_the_machines_and_the_cgroups(tmp_path, monkeypatch, cgroup):
    files = {"meminfo": "MemFree: 1 kB\nMemAvailable:  2 kB\nSwapFree: 1 kB", "self/cgroup": cgroup}
    monkeypatch.setattr(room, "PROC", tmp_path), monkeypatch.setattr(room, "CGROUPS", tmp_path)
    for added, available in (files, 3072), (CGROUPS[cgroup], 250):
        for name, text in added.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        assert room.available_bytes() == available


def test_a_lease_stops_where_others_have_taken_the_room(taken, monkeypatch):
    monkeypatch.setattr(room, "available_bytes", lambda: (300 << 20) - 3 * taken())
    with pytest.raises(MemoryError, match="there is room for"):
        host_heap.lease(200 << 20)
    assert taken() == 0


def test_a_full_mailbox_takes_more_once_it_is_emptied(monkeypatch):
    monkeypatch.setattr(socket, "SOMAXCONN", 1)
    mailbox, tokens = descriptors.Mailbox(), [bytes([number]) * 16 for number in range(9)]
    sent = [descriptors.try_to_send(mailbox.address, token, own_file()) for token in tokens]
    assert sent[0] and not sent[-1]
    mailbox.collect()
    assert descriptors.try_to_send(mailbox.address, tokens[-1], own_file())
    mailbox.collect(), mailbox.close()
    assert len(mailbox.files) == sum(sent) + 1
    assert os.path.sameopenfile(mailbox.files[tokens[-1]].descriptor, own_file().descriptor)


@pytest.mark.parametrize("stranger", ["sender", "receiver"])
def test_no_file_passes_between_users(monkeypatch, stranger):
    mailbox, other = descriptors.Mailbox(), os.geteuid() + 1
    if stranger == "sender":
        descriptors.try_to_send(mailbox.address, bytes(16), own_file())
    monkeypatch.setattr(os, "geteuid", lambda: other)
    with pytest.raises(PermissionError):
        descriptors.try_to_send(mailbox.address, bytes(16), own_file())
    monkeypatch.undo() if stranger == "receiver" else None
    mailbox.collect(), mailbox.close()
    assert not mailbox.files


def test_the_last_descriptors_are_left_to_the_program():
    mailbox, limits = descriptors.Mailbox(), resource.getrlimit(resource.RLIMIT_NOFILE)
    descriptors.try_to_send(mailbox.address, bytes(16), own_file())
    os.close(lowest := os.dup(0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest + 9, limits[1]))
    mailbox.collect()
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert not mailbox.files and "Too many open files" in str(mailbox.failure)


def test_the_collector_leaves_mpis_objects_to_the_next_wait():
    comm, u, freed = transports.wrap(MPI.COMM_SELF), np.zeros((4, 2)), []
    datatype, request = Owned(MPI.INT.Dup()), comm.Recv_init(u[:, 0], 0)
    datatype.Set_attr(MPI.Datatype.Create_keyval(None, lambda *_: freed.append("type")), 1)
    theirs, cycle = request._mpi, [datatype, request]
    cycle.append(cycle)
    del datatype, request, cycle
    gc.collect()
    convertor.copy(u[1:], u[:-1])  # which leases a temporary, and is no call of MPI
    assert theirs and not freed
    comm.Barrier()
    assert not theirs and freed == ["type"]
