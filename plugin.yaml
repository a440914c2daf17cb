# Read only for a directory plugin. There is no manifest_version, since Hermes 0.19 refuses 2.
name: hermes-gensyn-delphi
version: 2.0.0
description: A bot that strangers can use, with read-only tools over Gensyn's Delphi markets
kind: standalone
license: MIT
requires_hermes: ">=0.19.0"
provides_tools:
  - delphi_list_markets
  - delphi_get_market
  - delphi_get_positions
  - delphi_query_subgraph
  - delphi_compute_edge
  - delphi_quote_buy
  - delphi_quote_sell
  - delphi_search_markets
  - delphi_get_prices
  - delphi_get_portfolio
  - delphi_quote_budget
  - delphi_get_price_history
  - chat_hermes
provides_hooks:
  - pre_gateway_dispatch
  - pre_llm_call
  - pre_api_request
  - pre_tool_call
  - post_llm_call
  - on_session_end
  - subagent_start
  - subagent_stop
  - post_tool_call
  - transform_llm_output
provides_middleware:
  - llm_execution
  - tool_request
  - tool_execution
optional_env:
  - name: DELPHI_API_ACCESS_KEY
    description: Key for Delphi's REST API. Quotes and history work without it.
    secret: true
  - name: DELPHI_NETWORK
    description: testnet (the default), competition-testnet or mainnet
  - name: DELPHI_WALLET_ADDRESS
    description: The owner's public wallet address. Never a private key.
  - name: DELPHI_COMPETITION_ID
    description: On competition-testnet, the UUID of a competition other than the active one
  - name: DELPHI_POLICY
    description: Path of the policy file, if not the default
  - name: OPERATOR_CHAT_URL
    description: The operator chat server. Turns on the chat_hermes tool.
config_schema:
  network:
    type: str
    description: Used when DELPHI_NETWORK is not set
  wallet_address:
    type: str
    description: Used when DELPHI_WALLET_ADDRESS is not set
