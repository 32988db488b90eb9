# Any Debian 12 or later image will do, for amd64 or arm64.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
RUN apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \
        ca-certificates libudev1 python3 \
    && apt-get clean && rm -rf /var/lib/apt/lists/*

# pip and the build backend live in /build, which stays out of the result.
FROM runtime AS dependencies
RUN apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends python3-venv
COPY requirements/build.txt requirements/runtime.txt /requirements/
RUN python3 -m venv /build \
    && python3 -m venv --without-pip /opt/fpgaplugin \
    && /build/bin/pip install --require-hashes -r /requirements/build.txt \
    && /build/bin/pip --python /opt/fpgaplugin/bin/python install \
        --no-deps --require-hashes --only-binary :all: -r /requirements/runtime.txt

# Staged apart from the dependencies, so that a change of source makes one small layer.
FROM dependencies AS package
COPY . /source
RUN /build/bin/pip wheel --no-deps --no-build-isolation --wheel-dir /wheel /source \
    && /build/bin/pip --python /opt/fpgaplugin/bin/python install \
        --no-deps --no-warn-script-location --root /staged /wheel/*.whl

FROM runtime
ENV PATH=/opt/fpgaplugin/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["fpgaplugin"]
CMD ["serve"]
COPY --from=dependencies /opt/fpgaplugin /opt/fpgaplugin
COPY --from=package /staged /

ARG VERSION=unknown
ARG REVISION=unknown
LABEL org.opencontainers.image.title="fpgaplugin" \
    org.opencontainers.image.description="The FPGA device service for Kubernetes and Nomad clusters" \
    org.opencontainers.image.licenses="Apache-2.0" \
    org.opencontainers.image.version="${VERSION}" \
    org.opencontainers.image.revision="${REVISION}"
