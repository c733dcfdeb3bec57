import pytest
from kombu import Connection


@pytest.fixture
def connect():
    """Each connection has a store of its own, and shares nothing with another but what processes share."""
    connections = []

    def connect_to(url, **options):
        connections.append(Connection(url, transport_options=options))
        return connections[-1]

    yield connect_to
    for connection in connections:
        connection.release()
