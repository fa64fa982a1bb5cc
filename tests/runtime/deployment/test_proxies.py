"""Which proxy a site takes. Nothing here opens a connection."""

import os
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flower_cl.errors import SetupError
from flower_cl.runtime.deployment import proxies
from flower_cl.runtime.deployment.joining import diagnose
from flower_cl.scenario.consortium import Address, Consortium

HUB = "hub.example.org:8000"


def proxy(hub=HUB, **variables):
    with patch.dict(os.environ, variables, clear=True):
        return proxies.proxy_for(Address.parse(hub))


@pytest.mark.parametrize(
    ("variables", "name", "url"),
    [
        ({"https_proxy": "a:1", "HTTPS_PROXY": "b:2"}, "https_proxy", "http://a:1"),
        ({"HTTPS_PROXY": " HTTP://u:p@a:1 ", "all_proxy": "x://"}, "HTTPS_PROXY", "http://a:1"),
        ({"https_proxy": "", "All_Proxy": "https://[fd00::1]"}, "All_Proxy", "https://[fd00::1]"),
    ],
)
def test_the_proxy_for_https_comes_first(variables, name, url):
    found = proxy(**variables)
    assert (found.variable, found.server.url) == (name, url)


def test_a_variable_that_does_not_concern_the_hub_is_not_read():
    assert proxy(http_proxy="x://[", ftp_proxy="a:1", no_proxy="[") is None
    assert proxy("127.0.0.1:8000", https_proxy="x://[") is None


@pytest.mark.parametrize(
    ("hub", "exempt", "others"),
    [
        (
            HUB,
            ["*", "example.org", ".example.org", "*.Example.ORG", HUB, f"https://{HUB}"],
            ["ample.org", "hub.example.org:1", "hub", "fd00::/8", "[::1]", ".", "a:b", "["],
        ),
        ("192.0.2.7:80", ["192.0.2.7", "192.0.2.7:80", "192.0.2.1/24"], ["192.0.2.70", "::/0"]),
        ("[fd00::7]:80", ["fd00::7", "[fd00::7]", "[fd00::7]:80", "fd00::/8"], ["fd00::8", "::1"]),
    ],
)
def test_no_proxy_takes_names_domains_addresses_and_ranges(hub, exempt, others):
    for entry in exempt:
        assert proxy(hub, https_proxy="x://", NO_PROXY=f"localhost, {entry},") is None
    assert proxy(hub, https_proxy="a:1", NO_PROXY=",".join(others)) is not None


@pytest.mark.parametrize("rest", ["a:port", "a:99999", "[", "", "a..b", "a b"])
def test_a_proxy_that_can_not_be_used_is_named_without_its_password(rest):
    with pytest.raises(SetupError, match="The proxy in HTTPS_PROXY can't be used") as raised:
        proxy(HTTPS_PROXY=f"http://me:secret@{rest}")
    assert "secret" not in str(raised.value)


def test_a_socks_proxy_says_what_to_install(monkeypatch):
    monkeypatch.setattr(proxies, "find_spec", lambda _: None)
    with pytest.raises(SetupError, match=r"all_proxy is a SOCKS proxy.*httpx\[socks\]"):
        proxy(all_proxy="socks5://a:1080")


def test_a_failure_to_connect_names_the_proxy():
    consortium = Consortium(Path("consortium.toml"), Address.parse(HUB), None, {})
    with patch.dict(os.environ, {"https_proxy": "me:secret@a:1"}, clear=True):
        problem = diagnose(httpx.ProxyError("407"), consortium)
    assert problem.text == f"Can't reach the hub at {HUB} through the proxy in https_proxy: 407."


PARTS = ["http://", "socks5://", "xn--", "a", "1", "::1", "é", "\udcff", *":/@[]%.*,#? \n"]
SPELLINGS = st.lists(st.sampled_from(PARTS), max_size=6).map("".join)


@settings(max_examples=500, derandomize=True)
@given(SPELLINGS, SPELLINGS)
def test_any_spelling_gives_a_proxy_that_httpx_takes_or_a_clear_error(value, exempt):
    with suppress(SetupError):
        found = proxy(all_proxy=value, no_proxy=exempt)
        if found is not None:
            httpx.HTTPTransport(verify=False, proxy=found.server).close()
