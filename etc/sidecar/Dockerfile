# Two images from the packages of etc/debian/build, whose folder is the context:
#
#   docker build -f etc/sidecar/Dockerfile --target daemon -t slotgate build/deb
#   docker build -f etc/sidecar/Dockerfile --target python -t slotgate-python build/deb
#
# BASE must be the release that the packages were built on.
ARG BASE=debian:12-slim

FROM ${BASE} AS daemon
COPY slotgate_*.deb /tmp/
RUN groupadd --system --gid 977 slotgate && useradd --system --uid 977 --gid 977 slotgate
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/*.deb ca-certificates \
    && rm -r /var/lib/apt/lists/*
USER 977:977
CMD ["slotgated", "-c", "/etc/slotgate/slotgate.conf"]

# A start for an application's image. For PHP, take php-slotgate in place of python3-slotgate.
FROM ${BASE} AS python
COPY libslotgate0_*.deb python3-slotgate_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/*.deb \
    && rm -r /var/lib/apt/lists/*
COPY <<"END" /app.py
import time, slotgate
gate = slotgate.Gate()
while True:
    print(gate.check(user="42").status, flush=True)
    time.sleep(0.5)
END
CMD ["python3", "/app.py"]
