"""Run as a program: reads a JSON list of texts, and says what Hermes's parsers find in each."""

import json
import sys

from agent.agent_runtime_helpers import strip_think_blocks
from agent.context_references import parse_context_references
from agent.prompt_builder import STEER_MARKER_CLOSE, STEER_MARKER_OPEN
from cron.scheduler import _is_cron_silence_response
from gateway.platforms.base import MEDIA_DELIVERY_EXTS, BasePlatformAdapter
from gateway.response_filters import is_intentional_silence_response


def effects(text):
    media, rest = BasePlatformAdapter.extract_media(text)
    found = {
        "media": media,
        "removed": rest != text,
        "file": BasePlatformAdapter.extract_local_files(text)[0],
        "image": BasePlatformAdapter.extract_images(text)[0],
        "thought": strip_think_blocks(None, text) != text,
        "reference": parse_context_references(text),
        "silence": is_intentional_silence_response(text) or _is_cron_silence_response(text),
        "steering": STEER_MARKER_OPEN[:20] in text or STEER_MARKER_CLOSE in text,
    }
    return [name for name, value in found.items() if value]


if __name__ == "__main__":
    json.dump([MEDIA_DELIVERY_EXTS, [effects(text) for text in json.load(sys.stdin)]], sys.stdout)
