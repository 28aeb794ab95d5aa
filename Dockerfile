# Targets: cpu (the default) and gpu serve, and hold no torch; train; and mlflow, for Compose.
ARG BASE=python:3.11-slim

FROM ${BASE} AS source
RUN python3 -m venv /opt/tailwise
ENV PATH=/opt/tailwise/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY serving serving
COPY training training
# Drivers for the registry's stores, with commas between: s3, gcs, azure and postgres.
ARG EXTRAS=
ENV EXTRAS=${EXTRAS}

FROM source AS build-cpu
RUN pip install --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

# The two onnxruntime packages share their files, so both go before the GPU one comes back.
FROM source AS build-gpu
RUN pip install --constraint constraints.txt ".[gpu${EXTRAS:+,$EXTRAS}]" \
 && pinned=$(pip freeze | grep '^onnxruntime-gpu==') \
 && pip uninstall --yes onnxruntime onnxruntime-gpu \
 && pip install --no-deps "$pinned"

FROM source AS build-train
RUN pip install --constraint constraints.txt ".[train${EXTRAS:+,$EXTRAS}]"

# It writes only to its volumes, so the root file system may be read-only.
FROM ${BASE} AS runtime
RUN useradd --uid 10001 --user-group --home-dir /data tailwise \
 && install --directory --owner 10001 --group 10001 /data
ENV PATH=/opt/tailwise/bin:$PATH ORT_DISABLE_TELEMETRY=1 MLFLOW_DISABLE_TELEMETRY=true
USER 10001:10001
WORKDIR /data
VOLUME ["/data", "/tmp"]
ENTRYPOINT ["tailwise"]

FROM runtime AS server
COPY models /models
# Loopback cannot be reached from outside a container, so it starts only with authentication,
# or with TAILWISE_NO_AUTH=1.
ENV TAILWISE_HOST=0.0.0.0 TAILWISE_HEALTH_PORT=50052 TAILWISE_MODELS=/models
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD tailwise health --no-tls --server "127.0.0.1:$TAILWISE_HEALTH_PORT"
CMD ["serve"]

# constraints.txt pins MLflow, so that a rebuild never migrates the database on its volume.
FROM build-cpu AS build-mlflow
RUN pip install --constraint constraints.txt mlflow

FROM runtime AS mlflow
COPY --from=build-mlflow /opt/tailwise /opt/tailwise
ENV MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s \
  CMD python -c "from urllib.request import urlopen; urlopen('http://127.0.0.1:5000/health')"
ENTRYPOINT ["mlflow"]
# Its check of the Host header would refuse the name `mlflow`, though /health would not say so.
CMD ["server", "--host=0.0.0.0", "--workers=1", "--backend-store-uri=sqlite:///mlflow.db", \
     "--allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000"]

# A job that ends. Its exit status is its health.
FROM runtime AS train
COPY --from=build-train /opt/tailwise /opt/tailwise
CMD ["--help"]

FROM server AS gpu
COPY --from=build-gpu /opt/tailwise /opt/tailwise
ENV TAILWISE_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM server AS cpu
COPY --from=build-cpu /opt/tailwise /opt/tailwise
