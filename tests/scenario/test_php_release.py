"""What a PHP user gets from a release: an extension that builds, and that runs for long."""

import json
import os
import subprocess

import pytest
from harness import BUILD
from harness.php import SCRIPTS, php_options, run_php

pytestmark = pytest.mark.slow


def test_it_builds_from_the_tarball_against_an_installed_slotgate(daemon):
    php_options()  # skips where PHP cannot be used
    folder, prefix = daemon.folder, daemon.folder / "installed"
    environment = {"PATH": os.environ["PATH"], "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}

    def shell(line, place):
        options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(line, shell=True, cwd=place, text=True, **options)
        assert done.returncode == 0, done.stdout[-4000:]

    shell(f"make -s dist && tar -C {folder} -xf slotgate-*.tar.gz && rm slotgate-*.tar.gz", BUILD)
    [release] = folder.glob("slotgate-*/")
    shell(f"./configure --prefix={prefix} CFLAGS=-O0 && make -j2 install", release)
    shell(f"phpize && ./configure && make install INSTALL_ROOT={prefix}", release / "client/php")
    assert (release / "client/php/middleware/composer.json").exists()

    daemon.start('user = { limits = ( { rate = "1/day"; } ); };')
    del daemon.environment["LD_LIBRARY_PATH"]
    [extension] = prefix.rglob("slotgate.so")
    code = """
        foreach ([1, 2] as $_) echo (new Slotgate\\Gate())->check(user: 'ann')->status(), ' ';
        echo phpversion('slotgate'), ' ', file_get_contents('/proc/self/maps');
    """
    output = run_php(daemon, "-r", code, options=php_options(slotgate=extension))[0]
    assert output.split()[:3] == ["200", "429", daemon.json("status")["version"]]
    assert f"{prefix}/lib/libslotgate.so" in output


def test_ten_million_calls_leak_no_memory(daemon):
    daemon.start("""
        user = { limits = ( { quota = "$1M/month"; } );
                 keys = ( { key = "spent"; limits = ( { quota = "0/day"; } ); } ); };
        channel = { keys = ( { key = "a"; group = "g"; }, { key = "b"; group = "g"; } ); };
    """)
    calls, heap, process = json.loads(run_php(daemon, SCRIPTS / "calls.php", 10_000_000)[0])
    assert calls >= 10_000_000 and heap < 1024 and process < 256 * 1024
