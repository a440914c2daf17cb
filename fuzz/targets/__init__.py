"""The places where untrusted input enters. Each file opens with what it holds the code to."""

from collections.abc import Mapping

from ..target import Target
from .arguments import ToolArguments
from .bridge_http import BridgeHttp
from .bridge_rules import BridgeRules
from .broker import Requests
from .chat_server import ChatServer
from .frames import Frames
from .identity import Identities
from .lobby import Strangers
from .mcp_client import McpClient
from .parser import Parser
from .policy_file import PolicyFile
from .replies import UpstreamReplies
from .sanitizer import Sanitizer

TARGETS: Mapping[str, type[Target]] = {
    target.name: target
    for target in (
        *(Sanitizer, ToolArguments, Frames, Requests, Parser, UpstreamReplies, PolicyFile),
        *(McpClient, BridgeHttp, BridgeRules, Strangers, Identities, ChatServer),
    )
}
