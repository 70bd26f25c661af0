"""Who takes part in `make bench`, and how each is built and launched."""

import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
OURS = "libopal"
FLOOR = "bare"
NAMES = [OURS, "ompi4", "mpich", "ompi5", "ompi5-ucx", FLOOR]
RING_RANKS = 8


@dataclass
class Contestant:
    """A library. `launch` holds the command that starts ranks, for each of sm, ring and tcp."""

    name: str
    title: str
    compile: list[str]
    launch: dict[str, list[str]]
    libraries: list[str] = field(default_factory=list)
    bench: list[str] = field(default_factory=list)  # it takes the scale as one more argument

    def build(self, source: str, folder: Path) -> list[str]:
        """Compiles a file of bench/, and returns the command that runs it."""
        program = str(folder / f"{Path(source).stem}.{self.name}")
        subprocess.run([*self.compile, "-O2", str(SOURCES / source), "-o", program,
                        *self.libraries], check=True)
        return [program]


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
        {"sm": [run, "-n", "2", "--bind-to", "core"],
         "ring": [run, "-n", str(RING_RANKS), "--bind-to", "none"],
         "tcp": [run, "-n", "2", "--bind-to", "core", *mca(transport="self,tcp")]},
        shlex.split(output("pkg-config", "--cflags", "--libs", str(libdir / "pkgconfig/opal.pc"))),
        [str(prefix / "bin/opal_bench"), "--parsable", "--scale"])


def open_mpi(name: str, mpicc: str, mpirun: list[str],
             shared: list[str], tcp: list[str]) -> Contestant:
    """`shared` and `tcp` end the launcher's command line, and choose the transport."""
    run = [*mpirun, "--allow-run-as-root", "--oversubscribe"]
    pair = [*run, "-n", "2", "--bind-to", "core"]
    version = output(mpirun[0], "--version").splitlines()[0].split()[-1]
    return Contestant(
        name, f"Open MPI {version}" + (" with UCX" if name.endswith("ucx") else ""),
        ["env", "OMPI_CC=cc", mpicc, "-DSWEEP_MPI"],
        {"sm": [*pair, *shared],
         "ring": [*run, "-n", str(RING_RANKS), "--bind-to", "none", *mca(mpi_yield_when_idle="1"),
                  *shared],
         "tcp": [*pair, *tcp]})


def mpich() -> Contestant:
    run = ["mpiexec.mpich", "-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1"]
    pair = [*run, "-n", "2", "-bind-to", "core"]
    fabric = ["FI_PROVIDER=tcp", "FI_TCP_IFACE=lo"]  # it is built on either libfabric or UCX
    return Contestant(
        "mpich", "MPICH " + output("mpichversion", "--version").split()[-1],
        ["mpicc.mpich", "-DSWEEP_MPI", "-Wno-stringop-overflow"],
        {"sm": [*pair, *ucx("self,sm"), *fabric],
         "ring": [*run, "-n", str(RING_RANKS), *ucx("self,sm"), *fabric],
         "tcp": [*pair, *ucx("self,tcp"), *fabric, "MPIR_CVAR_NOLOCAL=1"]})


def find(prefix: Path, libdir: Path, ompi5: Path | None) -> list[Contestant]:
    """libopal, the peers that are installed, and the bare loops."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    tcp = mca(pml="ob1", btl="self,tcp", btl_tcp_if_include="lo")
    found = [libopal(prefix, libdir, compiler)]
    if shutil.which("mpicc.openmpi") and shutil.which("mpirun.openmpi"):
        found.append(open_mpi("ompi4", "mpicc.openmpi",
                              ["mpirun.openmpi", *mca(oob_tcp_if_include="lo")],
                              mca(pml="ob1", btl="self,vader"), tcp))
    if shutil.which("mpicc.mpich"):
        found.append(mpich())
    if ompi5:
        mpicc, mpirun = str(ompi5 / "bin/mpicc"), [str(ompi5 / "bin/mpirun")]
        over_ucx = mca(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any", btl="self")
        found += [open_mpi("ompi5", mpicc, mpirun,
                           mca(pml="ob1", btl="self,sm"), tcp),
                  open_mpi("ompi5-ucx", mpicc, mpirun,
                           [*over_ucx, *ucx("self,sm")], [*over_ucx, *ucx("self,tcp")])]
    vectors = ["-mavx2"] if platform.machine() == "x86_64" else []
    return [*found, Contestant(FLOOR, "bare loops", [*compiler, *vectors], {})]
