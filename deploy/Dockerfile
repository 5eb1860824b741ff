# From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg PACKAGE=hello -t server:0.1.0 .

FROM rust:1-slim-bookworm AS build
ARG PACKAGE=hello
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package "$PACKAGE" && cp "target/release/$PACKAGE" /server

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /server /server
ENV LISTEN=0.0.0.0:8080
EXPOSE 8080
# The exec form makes the server PID 1, so it hears SIGTERM. The shell form, `ENTRYPOINT /server`,
# can leave a shell there, which passes nothing on.
ENTRYPOINT ["/server"]
