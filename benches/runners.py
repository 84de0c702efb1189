"""Whatever can time a case: fusefold on a device, a peer in a process of its own, and CUB.

Making a runner starts its slow preparation (imports, a build) in the background, and `ready` waits for that.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

from cases import Case
from peers import NATIVE, PEERS
from record import Figures

CACHES = "FUSEFOLD_CACHE_DIR CUDA_CACHE_PATH __GL_SHADER_DISK_CACHE_PATH TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR"
PATIENCE_S = 120  # for what is no peer's case: imports, a build, and fusefold with its check


class Failure(Exception):
    """Why a runner has no figures."""


class Runner(Protocol):
    def ready(self) -> str:
        """Waits until cases can be timed, and gives the version."""

    def measure(self, case: Case) -> Figures | None:
        """None if the case is not for this runner."""

    def close(self) -> None:
        """Frees the device. It may be called again."""


def empty_caches(scratch: Path) -> dict[str, str]:
    """The environment under which no compiler has seen any program."""
    return {variable: tempfile.mkdtemp(dir=scratch) for variable in CACHES.split()}


def output(*command: str | Path, env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=PATIENCE_S)
    except subprocess.TimeoutExpired:
        raise Failure(f"not finished in {PATIENCE_S} s") from None
    if done.returncode:
        raise Failure(done.stderr.strip()[-300:] or f"exit status {done.returncode}")
    return done.stdout.strip()


class Fusefold:
    def __init__(self, binary: str, device: str, listed: list[dict], scratch: Path, flags: list[str]) -> None:
        self.binary, self.device, self.listed, self.scratch, self.flags = binary, device, listed, scratch, flags

    def ready(self) -> str:
        found = [info for info in self.listed if self.device in (info["name"], info["name"].partition(":")[0])]
        if not found:
            raise Failure("`fusefold devices` does not list it")
        return f"{output(self.binary, '--version')} ({found[0]['driver']})"

    def measure(self, case: Case) -> Figures:
        inputs = [f"{name}={spec}" for name, spec in case["inputs"].items()]
        flags = ["--device", self.device, *self.flags, "--json", "--"]
        text = output(self.binary, "bench", *flags, case["program"], *inputs, env=empty_caches(self.scratch))
        return {key: value for key, value in json.loads(text).items() if key != "device"}

    def close(self) -> None:
        pass


class Cub:
    def __init__(self, scratch: Path) -> None:
        self.binary = scratch / "cub_sum"
        source = Path(__file__).with_name("cub_sum.cu")
        self.build = subprocess.Popen(["nvcc", "-O3", "-std=c++17", "-arch=native", source, "-o", self.binary])

    def ready(self) -> str:
        if self.build.wait(PATIENCE_S):
            raise Failure("nvcc could not build it")
        return output(self.binary)

    def measure(self, case: Case) -> Figures | None:
        dtype, _, length = case["inputs"].get("x", "").partition(":")
        if (case["program"], dtype) != ("sum(x)", "f32") or not length.isdigit():
            return None
        return json.loads(output(self.binary, length))

    def close(self) -> None:
        self.build.kill()
        self.build.wait()


def serve(name: str, gpu: bool, env: dict[str, str], parent: Connection) -> None:
    """A worker's life: it sends its version, and then the outcome of each method that it is asked to call."""
    os.setpgrp()  # so that its compilers can be ended with it
    os.environ.update(env)
    peer = PEERS[name](gpu)
    parent.send(peer.version)
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            method, *arguments = parent.recv()
            try:
                outcome = getattr(peer, method)(*arguments)
                parent.send(None if callable(outcome) else outcome)
            except Exception as error:
                parent.send(Failure(f"{error!r:.300}"))


class Worker:
    """A peer. Its process is replaced when it dies or overruns, as some compilers take minutes on some cases."""

    def __init__(self, name: str, gpu: bool, deadline_s: float, scratch: Path) -> None:
        self.name, self.gpu, self.deadline_s, self.scratch = name, gpu, deadline_s, scratch
        self.start()

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(self.name, self.gpu, empty_caches(self.scratch), far_end))
        self.process.start()
        far_end.close()

    def receive(self, seconds: float) -> Any:
        try:
            if self.pipe.poll(seconds):
                return self.pipe.recv()
            reason = f"not finished in {seconds:g} s"
        except EOFError:
            reason = "its process died"
        self.close()
        raise Failure(reason)

    def ready(self) -> str:
        return self.receive(PATIENCE_S)

    def measure(self, case: Case) -> Figures | None:
        program = case.get("native") if self.name == NATIVE else case["program"]
        return None if program is None else self.call("measure", program, case)

    def call(self, method: str, *arguments: object) -> Any:
        """What that method of the peer gives."""
        if self.pipe.closed:
            self.start()
            self.ready()
        self.pipe.send((method, *arguments))
        outcome = self.receive(self.deadline_s)
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

    def close(self) -> None:
        if self.pipe.closed or self.process.pid is None:
            return
        self.pipe.close()
        self.process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
