# The default image of Docker sandboxes. Outboard builds it on first use; it needs nothing of Outboard's.
ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      build-essential ca-certificates curl file git git-lfs jq less nodejs npm openssh-client pkg-config \
      procps python-is-python3 python3 python3-dev python3-pip python3-venv ripgrep unzip xz-utils zip \
 && rm -rf /var/lib/apt/lists/* /usr/lib/python3*/EXTERNALLY-MANAGED

# Programs that are installed in the home folder are found even if the root is writable.
ENV LANG=C.UTF-8 \
    PATH=/outboard/home/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
