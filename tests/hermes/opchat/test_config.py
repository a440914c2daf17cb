"""The operator chat knows which of Hermes's runtimes pass no hook."""

import pytest
from hermes_gensyn_delphi.hermes.opchat.config import handover_settings, uncheckable


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("openai_runtime", " Codex_App_Server "),
        ("api_mode", "codex_app_server"),
        ("provider", "copilot-acp"),
        ("provider", "copilot-acp-agent"),
        ("base_url", "ACP+tcp://127.0.0.1:1"),
        ("base_url", "acp://copilot"),
    ],
)
def test_runtime_whose_tools_run_elsewhere_is_known_to_all(key, value):
    config = {"model": {key: value}}
    assert handover_settings(config, {}) == [f"model.{key}"]
    assert f"model.{key}" in uncheckable(config, {}, False)


def test_proxy_is_found_in_the_file_and_in_the_environment():
    url = "http://127.0.0.1:1"
    found = handover_settings({"gateway": {"proxy_url": url}}, {"GATEWAY_PROXY_URL": url})
    assert found == ["gateway.proxy_url", "GATEWAY_PROXY_URL"]


@pytest.mark.parametrize(
    "config",
    [
        {"model": {"api_mode": "codex_responses", "provider": "openai-codex", "base_url": None}},
        {"model": "some-acp", "gateway": None},
        {"gateway": {"proxy_url": " "}},
    ],
)
def test_hermes_own_runtime_is_no_cause(config):
    assert handover_settings(config, {"GATEWAY_PROXY_URL": " "}) == []
