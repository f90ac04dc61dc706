ARG BASE=node:26-slim
FROM ${BASE}
USER root
# Git for the agent, and tmux for terminal sessions. A base without apt must bring them.
RUN (command -v git && command -v tmux) || (apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git procps ripgrep tmux \
    && rm -rf /var/lib/apt/lists/*)
