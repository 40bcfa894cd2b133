# export ANYTELL_API_KEYS=$(openssl rand -hex 16)
# docker compose run --rm anytell models --fetch en-de de-en
# docker compose up --detach
services:
  anytell:
    build: .
    environment:
      ANYTELL_API_KEYS: ${ANYTELL_API_KEYS:?set ANYTELL_API_KEYS to a comma-separated list of keys}
    ports:
      - 127.0.0.1:5000:5000
    volumes:
      - cache:/cache
    restart: unless-stopped
    stop_grace_period: 30s

volumes:
  cache:
