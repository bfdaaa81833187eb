# Slotgate beside an application: etc/debian/build, then `docker compose up` here.
name: slotgate

services:
  slotgate:
    build: { context: ../../build/deb, dockerfile: ../../etc/sidecar/Dockerfile, target: daemon }
    user: "977:977"
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck: { test: [CMD, slotgate, status], interval: 5s }
    volumes:
      - shm:/dev/shm:nocopy
      - socket:/run/slotgate:nocopy
      - state:/var/lib/slotgate
      - ./slotgate.conf:/etc/slotgate/slotgate.conf:ro

  # Any number of services and replicas may share the limits, as any user but root or 977.
  app:
    build: { context: ../../build/deb, dockerfile: ../../etc/sidecar/Dockerfile, target: python }
    user: "1000:1000"
    group_add: ["977"]
    depends_on:
      slotgate: { condition: service_healthy }
    volumes:
      - shm:/dev/shm:nocopy
      - socket:/run/slotgate:ro,nocopy

volumes:
  # A volume, not `ipc: service:slotgate`, so that the segment outlives the daemon's container.
  shm:
    driver_opts: { type: tmpfs, device: tmpfs, o: "size=64m,mode=1777" }
  socket:
    driver_opts: { type: tmpfs, device: tmpfs, o: "size=1m,mode=755,uid=977,gid=977" }
  state: {}
