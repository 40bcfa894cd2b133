FROM python:3.14-slim

COPY pyproject.toml README.md /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[serve,pdf]" \
    && useradd --system --create-home anytell \
    && install --directory --owner anytell /cache

USER anytell
ENV ANYTELL_CACHE=/cache HF_HOME=/cache/huggingface
VOLUME /cache
EXPOSE 5000
# The first start downloads the image tower.
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]
ENTRYPOINT ["anytell"]
CMD ["serve", "--host", "0.0.0.0"]
