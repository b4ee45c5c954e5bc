# The proxy in front of a Postgres that you already run, with one agent, `agent`:
#   INTERLOCK_UPSTREAM=postgresql://... AGENT_PASSWORD=... INTERLOCK_TOKEN=... docker compose up
services:
  interlock:
    build: .
    command: [serve, --config=/etc/interlock/interlock.yaml, "--listen=0.0.0.0:6543", "--admin=0.0.0.0:6544"]
    environment:
      INTERLOCK_UPSTREAM: ${INTERLOCK_UPSTREAM:?give the DSN of the Postgres to guard, with a user and a password}
      INTERLOCK_TOKEN: ${INTERLOCK_TOKEN:?give the first approver's token}
      INTERLOCK_MODE: ${INTERLOCK_MODE:-enforce}
      AGENT_PASSWORD: ${AGENT_PASSWORD:?give the password with which the agent logs in to the proxy}
    configs:
      - {source: interlock, target: /etc/interlock/interlock.yaml}
    # There is no TLS, so the ports are published on loopback alone.
    ports: ["127.0.0.1:6543:6543", "127.0.0.1:6544:6544"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes: ["state:/var/lib/interlock"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    stop_grace_period: 40s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:6544/readyz', timeout=4)"]
      interval: 10s
      start_period: 30s

configs:
  interlock:
    # Compose turns $$ into $, and the proxy reads the variable itself.
    content: |
      upstream: $${INTERLOCK_UPSTREAM}
      mode: $${INTERLOCK_MODE}
      state: /var/lib/interlock/state
      allow_plaintext: true
      agents:
        - {name: agent, password: "$${AGENT_PASSWORD}"}

volumes:
  state:
