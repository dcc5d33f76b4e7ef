# mixture-serve from the light install. docs/bandits/postgres.md says how to use it.
FROM python:3.13-slim
# LightGBM needs OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
COPY setup.py README.md /source/
COPY light /source/light
COPY gin_configs /source/gin_configs
COPY multi_component /source/multi_component
COPY mixture_agents /source/mixture_agents
RUN pip install --no-cache-dir "/source/light[serve,postgres]" \
    && useradd --create-home --uid 10001 mixture
USER mixture
WORKDIR /home/mixture
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('localhost', 8080, timeout=5); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["mixture-serve", "--host=0.0.0.0", "--port=8080"]
