"""Freed memory, as the kernel counts it."""

import platform
import subprocess
import sys

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set"),
]

PROGRAM = """
import ctypes, resource, torch, gengap
from gengap._allocator import keep_freed_memory

def faults_of_a_second_batch():
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        [b"x" * 2**20 for _ in range(20)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

data = torch.randn(50, 4), torch.arange(50) % 3
ctypes.CDLL(None).mallopt(-3, 2**16)  # The caller's own choice: every large block is a new map.
gengap.fisher_spectrum(torch.nn.Linear(4, 3), data)
print(faults_of_a_second_batch())
keep_freed_memory()
print(faults_of_a_second_batch())
"""


def test_only_a_command_keeps_freed_memory():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM])
    after_the_library, in_a_command = map(int, output.split())
    assert after_the_library > 2**20 * 15 / 4096
    assert in_a_command < after_the_library / 10
