# The default image with Claude Code and Codex added. Claude Code's licence does not let you pass the result on.
#
#   docker build --tag outboard-base docker
#   docker build --tag outboard-harnesses --file docker/harnesses.Dockerfile docker
ARG BASE=outboard-base
FROM ${BASE}

ARG CLAUDE_CODE=2.1.358
ARG CODEX=0.177.3

# What npm puts on PATH are launchers. Linking the native programs needs no install script and saves a Node.js process.
RUN npm install --prefix /opt/harnesses --ignore-scripts --no-audit --no-fund --cache /tmp/npm \
      "@anthropic-ai/claude-code@${CLAUDE_CODE}" "@openai/codex@${CODEX}" \
 && rm -rf /tmp/npm \
 && ln -s /opt/harnesses/node_modules/@anthropic-ai/claude-code-linux-*64/claude /usr/local/bin/claude \
 && ln -s /opt/harnesses/node_modules/@openai/codex-linux-*64/vendor/*/bin/codex /usr/local/bin/codex \
 && claude --version && codex --version
