# docker compose up --build --wait
# Then: amqp://shop:change-me@localhost:5672/shop, and the same login at http://localhost:15672
services:
  rabbitmq:
    build:
      context: ../..
      target: broker
    image: warren
    environment:
      RABBITMQ_DEFAULT_USER: shop
      RABBITMQ_DEFAULT_PASS: change-me
      RABBITMQ_DEFAULT_VHOST: shop
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:5552:5552
      - 127.0.0.1:15672:15672
    volumes:
      - data:/var/lib/rabbitmq
      - ./rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf:ro
    healthcheck:
      # CMD, as the image has no shell.
      test: [CMD, rabbitmq-diagnostics, -q, check_running]
      interval: 5s
      timeout: 5s
      retries: 12
    stop_grace_period: 30s

volumes:
  data:
