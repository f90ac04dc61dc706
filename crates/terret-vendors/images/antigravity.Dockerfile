RUN curl --fail --silent --show-error --location --output /tmp/install.sh https://antigravity.google/cli/install.sh \
    && bash /tmp/install.sh --dir /usr/local/bin && rm /tmp/install.sh && command -v agy
