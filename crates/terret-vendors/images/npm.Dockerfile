ARG PACKAGE
RUN npm install --global --no-audit --no-fund "${PACKAGE}" && rm -rf /root/.npm
