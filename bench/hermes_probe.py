"""One start of Hermes: times the loading of our plugin and its first call, and prints JSON."""

import importlib
import json
import sys
import time
from typing import Any

_STARTS = {"subprocess.Popen", "os.posix_spawn", "os.fork", "os.system"}


def main() -> None:
    from hermes_cli.plugins import PluginManager

    # Hermes imports this when any plugin registers a slash command, and its terminal and gateway
    # need it with or without plugins. So it is timed, but apart.
    began = time.perf_counter()
    importlib.import_module("hermes_cli.commands")
    figures = {"commands": time.perf_counter() - began}
    starts: list[str] = []
    sys.addaudithook(lambda event, _: starts.append(event) if event in _STARTS else None)
    load = PluginManager._load_plugin

    def timed_load(manager: Any, manifest: Any) -> None:
        before, began = len(starts), time.perf_counter()
        load(manager, manifest)
        if manifest.name == "hermes-gensyn-delphi":
            figures.update(load=time.perf_counter() - began, processes=len(starts) - before)

    PluginManager._load_plugin = timed_load
    # Importing this loads the plugins, as it does whenever Hermes starts an agent.
    from model_tools import handle_function_call

    # Hermes has first-call imports of its own, which would slow any plugin alike.
    handle_function_call("skills_list", {})

    if "--in-a-turn" in sys.argv:
        # A model's call comes after a request to it, and its client shares libraries with us.
        importlib.import_module("openai").OpenAI(api_key="unused").close()

    tool, arguments = json.loads(sys.argv[1])
    began = time.perf_counter()
    result = handle_function_call(tool, arguments)
    figures["first"] = time.perf_counter() - began
    if not json.loads(result).get("ok"):
        sys.exit(f"the call inside Hermes failed: {result}")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
