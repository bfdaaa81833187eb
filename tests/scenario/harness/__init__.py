"""Runs the built programs for the scenarios. README.md, one folder up, is the guide."""

from .daemon import Daemon
from .programs import BUILD, ROOT, eventually, free_port, program
from .worker import Worker, race

__all__ = ["BUILD", "ROOT", "Daemon", "Worker", "eventually", "free_port", "program", "race"]
