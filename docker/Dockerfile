# The default image of Docker sandboxes. Outboard builds it on first use; it needs nothing of Outboard's.
ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      build-essential ca-certificates curl file git jq less nodejs npm openssh-client pkg-config procps \
      python-is-python3 python3 python3-dev python3-pip python3-venv ripgrep unzip xz-utils zip \
 && rm -rf /var/lib/apt/lists/* /usr/lib/python3*/EXTERNALLY-MANAGED

# The root is read-only, so `pip install` and `npm install --global` go to the home folder, which survives sleep.
ENV LANG=C.UTF-8 \
    NPM_CONFIG_PREFIX=/outboard/home/.local \
    PATH=/outboard/home/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
