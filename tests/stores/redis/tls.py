"""A Redis with a self-signed certificate for 127.0.0.1."""

import subprocess

from tests.support.processes import free_port, require


def start_with_tls(start_redis, directory, *settings):
    """Return the TLS port, and the paths of the certificate and its key."""
    require("openssl")
    key, certificate, port = str(directory / "key.pem"), str(directory / "certificate.pem"), free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=tests"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", *files], check=True)
    start_redis(
        *("--tls-port", port, "--tls-auth-clients", "optional", "--tls-key-file", key),
        *("--tls-cert-file", certificate, "--tls-ca-cert-file", certificate, *settings),
    )
    return port, certificate, key
