"""Machines as network namespaces, joined by a switch in another, with no route to anywhere else."""

import os
import subprocess
from contextlib import ExitStack, contextmanager


def addresses(machines):
    return {name: f"192.0.2.{number}" for number, name in enumerate(machines, start=1)}


def namespace(machine):
    return f"flower-cl-{os.getpid()}-{machine}"


def on_machine(machine):
    """Return the prefix that runs a command on a machine."""
    return "ip", "netns", "exec", namespace(machine)


def processes_on(machine):
    listed = subprocess.check_output(["ip", "netns", "pids", namespace(machine)])
    return [int(pid) for pid in listed.split()]


def ip(machine, words):
    subprocess.run(["ip", "-netns", namespace(machine), *words.split()], check=True)


@contextmanager
def network(machines):
    """Create and connect the machines, given as addresses by name, for the length of a block."""
    with ExitStack() as cleanup:
        for machine in ("switch", *machines):
            subprocess.run(["ip", "netns", "add", namespace(machine)], check=True)
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", namespace(machine)])
        ip("switch", "link add switch up type bridge")
        for machine, address in machines.items():
            ip("switch", f"link add {machine} type veth peer wire netns {namespace(machine)}")
            ip("switch", f"link set {machine} master switch up")
            ip(machine, f"address add {address}/24 dev wire")
            ip(machine, "link set wire up")
            ip(machine, "link set lo up")
        yield
