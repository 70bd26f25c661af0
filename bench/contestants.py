"""The libraries that `make bench` compares, and how each is built and launched."""

import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
OURS = "libopal"
ADAPTER = "opal_mpirun"  # libopal beneath Open MPI 4
STOCK = "ompi4"
MPIS = [STOCK, "mpich", "ompi5", "ompi5-ucx"]
UCX = "ucx"  # with no MPI above it
PEERS = [*MPIS, UCX]  # the rival libraries
FLOOR = "bare"
NAMES = [OURS, ADAPTER, *PEERS, FLOOR]
TRANSPORTS = {"sm": "shared memory", "tcp": "tcp on loopback"}
BOUND_PAIR = ["-n", "2", "--bind-to", "core"]


@dataclass(eq=False)
class Contestant:
    """A library. For each transport, `launch` holds the command that starts two ranks, each bound
    to a core. For Open MPI, its "defaults" leaves the transport and binding to the launcher, and
    lacks the number of ranks. One that brings its own benchmark has a `program` instead."""

    name: str
    title: str
    compile: list[str]
    launch: dict[str, list[str]]
    libraries: list[str] = field(default_factory=list)
    program: str = ""

    @cache
    def build(self, source: str, folder: Path) -> str:
        """Compiles a file of bench/, and returns the program's path."""
        program = str(folder / f"{Path(source).stem}.{self.name}")
        subprocess.run([*self.compile, "-O2", str(SOURCES / source), "-o", program,
                        *self.libraries], check=True)
        return program


def output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def mca(**settings: str) -> list[str]:
    return [word for name, value in settings.items() for word in ("--mca", name, value)]


def ucx(transports: str) -> list[str]:
    return ["env", f"UCX_TLS={transports}", "UCX_NET_DEVICES=lo"]


def libopal(prefix: Path, libdir: Path, compiler: list[str]) -> Contestant:
    run = str(prefix / "bin/opal_run")
    return Contestant(
        OURS, "libopal " + output(run, "--version").split()[-1], compiler,
        {"sm": [run, *BOUND_PAIR], "tcp": [run, *BOUND_PAIR, *mca(transport="self,tcp")]},
        shlex.split(output("pkg-config", "--cflags", "--libs", str(libdir / "pkgconfig/opal.pc"))))


def mpirun_launch(mpirun: list[str], shared: list[str], tcp: list[str]) -> dict[str, list[str]]:
    """`shared` and `tcp` end the launcher's command line, and choose the transport."""
    run = [*mpirun, "--allow-run-as-root", "--oversubscribe", *mca(btl_tcp_if_include="lo")]
    # Told of two slots, Open MPI treats a larger machine as it would one of two cores.
    return {"defaults": [*run, "--host", "localhost:2"],
            "sm": [*run, *BOUND_PAIR, *shared], "tcp": [*run, *BOUND_PAIR, *tcp]}


def open_mpi(name: str, mpicc: str, mpirun: list[str],
             shared: list[str], tcp: list[str]) -> Contestant:
    version = output(mpirun[0], "--version").splitlines()[0].split()[-1]
    return Contestant(name, f"Open MPI {version}" + (" with UCX" if name.endswith("ucx") else ""),
                      ["env", "OMPI_CC=cc", mpicc, "-DBENCH_MPI"],
                      mpirun_launch(mpirun, shared, tcp))


def mpich() -> Contestant:
    pair = ["mpiexec.mpich", "-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1",
            "-n", "2", "-bind-to", "core"]
    fabric = ["FI_PROVIDER=tcp", "FI_TCP_IFACE=lo"]  # it is built on either libfabric or UCX
    return Contestant(
        "mpich", "MPICH " + output("mpichversion", "--version").split()[-1],
        ["mpicc.mpich", "-DBENCH_MPI", "-Wno-stringop-overflow"],
        {"sm": [*pair, *ucx("self,sm"), *fabric],
         "tcp": [*pair, *ucx("self,tcp"), *fabric, "MPIR_CVAR_NOLOCAL=1"]})


def ucx_perftest(program: str) -> Contestant:
    version = output(str(Path(program).with_name("ucx_info")), "-v").splitlines()[0].split()[-1]
    return Contestant(UCX, f"UCX {version}", [], {}, program=program)


def find(prefix: Path, libdir: Path, ompi5: Path | None) -> list[Contestant]:
    """libopal, its adapter, the rival libraries that are installed, and floor.c's loops."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    tcp = mca(pml="ob1", btl="self,tcp")
    found = [libopal(prefix, libdir, compiler)]
    if shutil.which("mpicc.openmpi") and shutil.which("mpirun.openmpi"):
        loopback = mca(oob_tcp_if_include="lo")
        stock = open_mpi(STOCK, "mpicc.openmpi", ["mpirun.openmpi", *loopback],
                         mca(pml="ob1", btl="self,vader"), tcp)
        if (adapter := prefix / "bin/opal_mpirun").exists():
            mpirun = ["env", "OPAL_MCA_transport_tcp_if_include=lo", str(adapter), *loopback]
            launch = mpirun_launch(mpirun, [], ["env", "OPAL_MCA_transport=self,tcp"])
            found.append(replace(stock, name=ADAPTER, title=ADAPTER, launch=launch))
        found.append(stock)
    if shutil.which("mpicc.mpich"):
        found.append(mpich())
    if ompi5:
        mpicc, mpirun = str(ompi5 / "bin/mpicc"), [str(ompi5 / "bin/mpirun")]
        over_ucx = mca(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any", btl="self")
        found += [open_mpi("ompi5", mpicc, mpirun,
                           mca(pml="ob1", btl="self,sm"), tcp),
                  open_mpi("ompi5-ucx", mpicc, mpirun,
                           [*over_ucx, *ucx("self,sm")], [*over_ucx, *ucx("self,tcp")])]
    if program := shutil.which("ucx_perftest", path=ompi5 / "bin" if ompi5 else None):
        found.append(ucx_perftest(program))
    vectors = ["-mavx2"] if platform.machine() == "x86_64" else []
    return [*found, Contestant(FLOOR, "bare loops", [*compiler, *vectors], {})]
