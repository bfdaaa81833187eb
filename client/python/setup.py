"""Builds the extension against the installed libslotgate, which pkg-config finds."""

import shlex
import subprocess
from glob import glob

from setuptools import Extension, setup


def pkg_config(option):
    try:
        return shlex.split(subprocess.check_output(["pkg-config", option, "slotgate"], text=True))
    except (OSError, subprocess.CalledProcessError):
        raise SystemExit(
            "pkg-config cannot find libslotgate. Install pkg-config and Slotgate (make install), "
            "and for a prefix of your own, set PKG_CONFIG_PATH=PREFIX/lib/pkgconfig."
        ) from None


native = Extension(
    "slotgate._native",
    sorted(glob("native/*.c")),
    depends=["native/binding.h"],
    extra_compile_args=["-std=c11", "-fvisibility=hidden", "-fno-plt", *pkg_config("--cflags")],
    extra_link_args=pkg_config("--libs"),
    # pkg-config names a folder only if it is not the system's own, which the loader knows.
    runtime_library_dirs=[flag.removeprefix("-L") for flag in pkg_config("--libs-only-L")],
    py_limited_api=True,
)

setup(
    packages=["slotgate"],
    package_data={"slotgate": ["py.typed", "*.pyi"]},
    ext_modules=[native],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
