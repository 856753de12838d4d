# The default image with a browser, for amd64 and arm64. Outboard builds it on first use. By hand:
#
#   docker build --tag outboard-base docker
#   docker build --tag outboard-browser --file docker/browser.Dockerfile docker
ARG BASE=outboard-base
FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      chromium-headless-shell fonts-liberation fonts-noto-cjk fonts-noto-color-emoji \
 && rm -rf /var/lib/apt/lists/*

# The package has a native program for each platform, and a launcher that would need Node.js.
RUN npm install --prefix /tmp/npm --cache /tmp/npm/cache --ignore-scripts --no-audit --no-fund agent-browser@0.41.2 \
 && install "/tmp/npm/node_modules/agent-browser/bin/agent-browser-linux-$(node -p process.arch)" /usr/local/bin/agent-browser \
 && rm -rf /tmp/npm \
 && agent-browser --version && chromium-headless-shell --version
