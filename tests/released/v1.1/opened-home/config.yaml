# My assistant.
platform_toolsets:
  telegram: ["hermes-gensyn-delphi", "hermes-gensyn-delphi-insights", "web", "no_mcp"]
terminal:
  cwd: "/home/me/.hermes/empty"  # the projects
memory:
  memory_enabled: false
  user_profile_enabled: false
plugins:
  enabled: ["hermes-gensyn-delphi"]
group_sessions_per_user: true
thread_sessions_per_user: true
gateway:
  trust_recent_files: false
  strict: true
platforms:
  telegram:
    extra:
      allow_admin_from: ["42"]
      user_allowed_commands: ["delphi", "new", "stop", "help", "start"]
      group_allow_admin_from: ["42"]
      group_user_allowed_commands: ["delphi", "new", "stop", "help", "start"]
      require_mention: true
known_plugin_toolsets:
  telegram: ["hermes-gensyn-delphi-bridges"]
