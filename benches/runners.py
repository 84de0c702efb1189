"""Whatever can time a case: fusefold on a device, a peer in a process of its own, and CUB.

Making a runner starts its slow preparation (imports, a build) in the background, and `ready` waits for that.
"""

import contextlib
import json
import multiprocessing
import os
import select
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

from cases import Case
from peers import PEERS, written_for
from record import Figures

CACHES = "FUSEFOLD_CACHE_DIR CUDA_CACHE_PATH __GL_SHADER_DISK_CACHE_PATH TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR"
CACHES += " CUPY_CACHE_DIR"
PATIENCE_S = 120  # for what is no peer's case: imports, a build, and fusefold with its check
TOLERANCE = 1e-3  # as a share of an output's largest value; it allows for counts that gain what lies on their edges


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


def arguments_of(case: Case) -> list[str]:
    return [f"{name}={spec}" for name, spec in case["inputs"].items()]


class Fusefold:
    """The command, in a new process with empty caches for each case."""

    def __init__(self, binary: str, device: str, listed: list[dict], scratch: Path, flags: list[str]) -> None:
        self.binary, self.device, self.listed, self.scratch, self.flags = binary, device, listed, scratch, flags

    def ready(self) -> str:
        found = [info for info in self.listed if self.device in (info["name"], info["name"].partition(":")[0])]
        if not found:
            raise Failure("`fusefold devices` does not list it")
        return f"{output(self.binary, '--version')} ({found[0]['driver']})"

    def measure(self, case: Case) -> Figures:
        inputs = arguments_of(case)
        if any("~" in argument for argument in inputs):
            raise Failure("the command's random inputs are uniform: time this case with --sweep")
        flags = ["--device", self.device, *self.flags, "--json", "--"]
        text = output(self.binary, "bench", *flags, case["program"], *inputs, env=empty_caches(self.scratch))
        return {key: value for key, value in json.loads(text).items() if key != "device"}

    def close(self) -> None:
        pass


class Sweep:
    """The library, in one process of sweep.rs for all the cases. That is replaced if it dies or overruns."""

    def __init__(self, binary: Path, device: str, scratch: Path, flags: list[str]) -> None:
        self.command, self.scratch = [str(binary), device, "--serve", *flags], scratch
        self.start()

    def start(self) -> None:
        env, pipe = os.environ | empty_caches(self.scratch), subprocess.PIPE
        self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, text=True, env=env)

    def receive(self) -> Any:
        assert self.process.stdout
        answered = select.select([self.process.stdout], [], [], PATIENCE_S)[0]
        if answered and (line := self.process.stdout.readline()):
            return json.loads(line)
        self.close()
        raise Failure("its process died" if answered else f"not finished in {PATIENCE_S} s")

    def ready(self) -> str:
        return self.receive()

    def measure(self, case: Case) -> Figures:
        if self.process.poll() is not None:
            self.start()
            self.ready()
        print(json.dumps([case["program"], " ".join(arguments_of(case))]), file=self.process.stdin, flush=True)
        figures = self.receive()
        if "error" in figures:
            raise Failure(figures["error"][:300])
        if (off_by := figures.pop("off_by", 0)) > TOLERANCE:
            raise Failure(f"off the CPU's outputs by {off_by:.1e} of their largest, in {figures['queued_us']:.1f} us")
        return figures

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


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
    os.environ.update(env, XLA_PYTHON_CLIENT_PREALLOCATE="false")  # others share the GPU's memory
    peer = PEERS[name](gpu)
    parent.send(peer.version)
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            method, *arguments = parent.recv()
            try:
                parent.send(getattr(peer, method)(*arguments))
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


class Team:
    """Processes of one peer, which can compile their shares of the cases at once, and are timed one at a time."""

    def __init__(self, name: str, gpu: bool, size: int, deadline_s: float, scratch: Path) -> None:
        self.name, self.workers = name, [Worker(name, gpu, deadline_s, scratch) for _ in range(size)]
        self.owners: dict[str, Worker] = {}

    def ready(self) -> str:
        return [worker.ready() for worker in self.workers][0]

    def warm(self, cases: list[Case]) -> None:
        waiting = iter([written for case in cases if (written := written_for(self.name, case))])

        def work(worker: Worker) -> None:
            for case in waiting:
                self.owners[repr(case)] = worker
                with contextlib.suppress(Failure):  # it is tried again when it is timed
                    worker.call("warm", case)

        with ThreadPoolExecutor(len(self.workers)) as pool:
            list(pool.map(work, self.workers))

    def call(self, method: str, case: Case, *arguments: object) -> Any:
        """What that method gives in the worker that has the case, or None if the case is not for this peer."""
        written = written_for(self.name, case)
        return written and self.owners.get(repr(written), self.workers[0]).call(method, written, *arguments)

    def measure(self, case: Case) -> Figures | None:
        return self.call("measure", case)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()
