"""What a Python user gets: a package that installs, runs for long, and suits OpenAI's own SDK."""

import json
import os
import shutil
import subprocess

import pytest
from harness import BUILD, ROOT, eventually
from harness.books import booked
from harness.python import PYTHON, SCRIPTS, conda_python, example_site, python_command

pytestmark = pytest.mark.slow

CHECK_TWICE = """
import importlib.metadata, json, slotgate, slotgate.asgi, slotgate.wsgi, sys
statuses = [slotgate.Gate().check(user=sys.prefix).status for _ in range(2)]
print(json.dumps([statuses, importlib.metadata.version("slotgate"), open("/proc/self/maps").read()]))
"""


def run(daemon, *words, **options):
    process = daemon.spawn(words, "python", stdout=subprocess.PIPE, text=True, **options)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output[-4000:]
    return output


def install_slotgate(daemon, prefix):
    """The library alone, under a prefix that neither pkg-config nor the loader knows."""
    folders = [f"libdir={prefix}/lib", f"includedir={prefix}/include"]
    run(daemon, "make", "-C", BUILD, "install-libLTLIBRARIES", "install-includeHEADERS", *folders)
    template = (BUILD / "client/slotgate.pc").read_text()
    (prefix / "slotgate.pc").write_text(f"prefix={prefix}\n" + template.split("\n", 1)[1])


def test_it_installs_from_a_wheel_and_from_git(daemon):
    folder, prefix = daemon.folder, daemon.folder / "installed"
    daemon.start('user = { limits = ( { rate = "1/day"; } ); };')
    install_slotgate(daemon, prefix)
    clean = {"PATH": os.environ["PATH"], "HOME": str(folder), "SLOTGATE_SOCKET": str(daemon.socket)}
    building = {**clean, "PKG_CONFIG_PATH": str(prefix)}
    # A repository of its own, so that the files under test are those of the working tree.
    checkout = folder / "checkout"
    shutil.copytree(ROOT / "client/python", checkout / "client/python")
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "The package"]):
        run(daemon, *git, *words, env=clean)
    # The wheel is built from the source archive, so that one is tested too.
    run(daemon, PYTHON, "-m", "build", "-n", "-o", folder, checkout / "client/python", env=building)
    [wheel] = folder.glob("slotgate-*-cp310-abi3-*.whl")

    url = f"git+file://{checkout}#subdirectory=client/python"
    for number, (python, source) in enumerate(
        [(PYTHON, wheel), (conda_python(), wheel), (PYTHON, url)]
    ):
        venv = folder / f"venv-{number}"
        run(daemon, python, "-m", "venv", venv, env=clean)
        # To stay off the network, pip builds with the wheels that Debian ships.
        offline = ["--no-index", "--find-links", "/usr/share/python-wheels"]
        run(daemon, venv / "bin/pip", "install", *offline, source, env=building)
        statuses, version, maps = json.loads(
            run(daemon, venv / "bin/python", "-c", CHECK_TWICE, env=clean)
        )
        assert (statuses, version) == ([200, 429], daemon.json("status")["version"])
        assert f"{prefix}/lib/libslotgate.so" in maps and str(BUILD / "client") not in maps
        [package] = venv.glob("lib/*/site-packages/slotgate")
        assert (package / "py.typed").exists() and (package / "_native.pyi").exists()


def test_ten_million_calls_leak_no_memory(daemon):
    daemon.start("""
        user = { limits = ( { quota = "$1M/month"; } );
                 keys = ( { key = "spent"; limits = ( { quota = "0/day"; } ); },
                          { key = "7"; limits = (); } ); };
        channel = { keys = ( { key = "a"; group = "g"; }, { key = "b"; group = "g"; } ); };
    """)
    output = run(daemon, *python_command(SCRIPTS / "calls.py", "10000000"))
    calls, blocks, references, process_bytes = json.loads(output)
    assert calls >= 10_000_000
    assert abs(blocks) < 100 and abs(references) < 100 and process_bytes < 256 * 1024, output


def test_the_openai_sdk_waits_out_a_rate_and_gives_up_on_a_spent_quota(daemon):
    daemon.start("""
        user = { keys = ( { key = "ann"; limits = ( { rate = "1/3s"; } ); },
                          { key = "bob"; limits = ( { quota = "1/month"; } ); } ); };
    """)
    keys = ["sk-ann", "sk-ann-laptop", "sk-bob", "sk-bob"]
    with example_site(daemon) as site:
        output = run(daemon, conda_python(), SCRIPTS / "openai_client.py", site.url, *keys)
    calls = json.loads(output)
    assert [call["statuses"] for call in calls] == [[200], [429, 200], [200], [429]]
    assert [call["result"] for call in calls] == ["Every token"] * 3 + ["insufficient_quota"]
    eventually(lambda: booked(daemon)[:2] == (3, 12))
