# Outboard with PostgreSQL on one Docker host, whose containers are the sandboxes. See docs/deploy.md.
name: outboard

services:
  outboard:
    build:
      context: ..
      dockerfile: docker/server.Dockerfile
      args: [BUILDER]
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    ports:
      - 127.0.0.1:${OUTBOARD_PORT:-7700}:7700
    environment:
      OUTBOARD_DATABASE_URL: postgres://outboard@postgres/outboard
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
      OUTBOARD_TOKEN: ${OUTBOARD_TOKEN:?choose the bearer token of the API}
      XDG_CONFIG_HOME: /etc
      # Passed on if they are set.
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      GEMINI_API_KEY:
      GOOGLE_GEMINI_BASE_URL:
      OUTBOARD_COMPAT_API_KEY:
      OUTBOARD_COMPAT_BASE_URL:
      OUTBOARD_MODEL:
    configs:
      - source: outboard
        target: /etc/outboard/outboard.toml
    # Whoever can use this socket is root on the host. No sandbox gets it.
    group_add:
      - ${DOCKER_GID:?give the group of the Docker socket}
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - data:/var/lib/outboard
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      # The image has no curl.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/7700 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && head -1 <&3 | grep -q ' 200 '
      interval: 5s
      start_period: 60s

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: outboard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, outboard]
      interval: 2s
      retries: 60

configs:
  outboard:
    content: |
      default_sandbox = "docker"

volumes:
  data:
  postgres:
