# Serves models on the CPU. It holds no torch.
ARG BASE=python:3.11-slim
FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY serving serving
COPY training training
RUN python3 -m venv /opt/tailwise && /opt/tailwise/bin/pip install --no-cache-dir .

FROM ${BASE}
COPY --from=build /opt/tailwise /opt/tailwise
COPY models /models
RUN useradd --uid 10001 --create-home tailwise
USER 10001
WORKDIR /home/tailwise
# Inside a container, loopback cannot be reached; `docker run -p` decides who may call.
ENV PATH=/opt/tailwise/bin:$PATH TAILWISE_HOST=0.0.0.0 TAILWISE_MODELS=/models
EXPOSE 50051
ENTRYPOINT ["tailwise"]
CMD ["serve"]
