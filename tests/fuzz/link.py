"""Targets: both ends of the socket to a linked program."""

import contextlib
import functools
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import planktune as pt
from fuzz import mutations
from planktune.models.blackbox.worker import DONE, HEADER, Pool, Program

LINK = Path(__file__).parents[2] / "fortran" / "link"
# It answers its first request with the bytes of a file, and then ends.
MOCK = """
import posix
channel = int(posix.environ[b"PLANKTUNE_SOCKET"])
posix.read(channel, 1000)
posix.write(channel, open("answers", "rb").read())
"""
HOST = """
#include "planktune.h"
int main(void) {
  double p[2], y[3] = {0}, w[3];
  while (pt_next_parameters(p, 2)) {
    y[0] = p[0], y[2] = p[1];
    pt_send_outputs(y, 3);
    if (pt_next_weights(w, 3)) pt_send_gradient(w + 1, 2);
  }
}
"""
LONG_INTEGERS = [*mutations.INTEGERS, 3, 2**32 + 2, 2**60, 2**61, 2**63 - 1, -(2**63)]


def answers(random):
    """Outputs count only if they came whole, and with the status DONE."""
    sent = np.array([[DONE, 1, 2], [DONE, 3, 4], [DONE, 5, 6]], dtype=float)
    if random.random() < 0.5:
        sent[random.randrange(3), 0] = random.choice([1, 2, 7, -1, np.nan])
    content = mutations.binary(random, sent.tobytes(), "d", [0, 1, 2, np.nan]) if sent[:, 0].sum() == 0 else sent.data
    program = Program("mock", [sys.executable, "-S", "-c", MOCK], [], 30, 2, written={"answers": bytes(content)})
    values, failures = Pool(program).run(np.ones((3, 1)))
    whole = np.frombuffer(bytes(content), count=len(bytes(content)) // 24 * 3).reshape(-1, 3)
    good = {row[1:].tobytes() for row in whole if row[0] == DONE}
    for run, row in enumerate(values):
        assert np.isnan(row).all() and "mock" in failures[run] if run in failures else row.tobytes() in good


@functools.cache
def _host():
    """Undefined behaviour ends it with a signal."""
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "host.c").write_text(HOST)
    Path(folder.name, "planktune_kernels.h").touch()
    checks = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    subprocess.run(["cc", *checks, "-I.", f"-I{LINK}", "host.c", LINK / "loop.c"], cwd=folder.name, check=True)
    return folder


def requests(random):
    """The program ends by itself, and with a message unless it ends well."""
    first, second = HEADER.pack(2, 2, 3, 3, 0) + np.ones(4).tobytes(), HEADER.pack(1, 2, 3, 3, 1) + np.ones(5).tobytes()
    content = mutations.binary(random, random.choice([first + second, second + first]), "q", LONG_INTEGERS)
    ours, theirs = socket.socketpair()
    with ours:
        ours.sendall(content)
        ours.shutdown(socket.SHUT_WR)
        with theirs:
            program = subprocess.Popen(
                os.path.join(_host().name, "a.out"),
                env={"PLANKTUNE_SOCKET": str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                stderr=subprocess.PIPE,
                text=True,
            )
        with contextlib.suppress(ConnectionResetError):
            while ours.recv(2**20):
                pass
        message = program.communicate()[1]
    assert program.returncode in (0, 1)
    if program.returncode:
        raise pt.InputError(message)


TARGETS = {each.__name__: each for each in (answers, requests)}
