import ssl

import httpx
import pytest


@pytest.fixture
def client(upstream):
    """A plain client of the stand-in, as strict about certificates as Python 3.13 is."""
    trust = ssl.create_default_context(cafile=upstream.ca_file)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    with httpx.Client(proxy=upstream.proxy_url, verify=trust, trust_env=False, timeout=60) as made:
        yield made
