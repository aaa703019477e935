"""Starting the other processes that some tests need."""

import socket
import subprocess
import sys


def python(*arguments, with_errors=False, **options):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr * with_errors


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(*arguments, **options):
    """Two workers on the loopback address."""
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return python(*launcher, f"--master-port={free_port()}", *arguments, **options)
