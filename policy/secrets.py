"""What is a secret, by its name and by its form. Every such question is answered here.

There are two kinds of question. `foreign_kind` is a rule: such a secret is sent neither to Delphi
nor to a bridge's host. The `may_` functions are guesses that err on the safe side, for text that we
print.
"""

import re

WALLET = "a wallet's key"
MODEL = "one of Hermes's model credentials"
BOT = "one of Hermes's bot credentials"

# By prefix, so that a provider's second key is covered too. A test holds these against every
# credential that the installed Hermes lists.
_MODELS = (
    "AI_GATEWAY|ALIBABA|ANTHROPIC|ARCEEAI|AWS|AZURE|CLAUDE|CODEX|COPILOT|DASHSCOPE|DEEPINFRA"
    "|DEEPSEEK|FIREWORKS|GEMINI|GLM|GMI|GROQ|HF|KILOCODE|KIMI|LM|MINIMAX|MISTRAL|NOUS|NOVITA|NVIDIA"
    "|OLLAMA|OPENAI|OPENCODE|OPENROUTER|STEPFUN|TOKENHUB|UPSTAGE|VERTEX|XAI|XIAOMI|ZAI|Z_AI"
    "|VOICE_TOOLS|TOOL_GATEWAY"
)
_BOTS = (
    "API_SERVER|BLUEBUBBLES|DINGTALK|DISCORD|EMAIL|FEISHU|GATEWAY|GOOGLE_CHAT|HASS|HERMES|IRC|LINE"
    "|MATRIX|MATTERMOST|NTFY|OPCHAT|PHOTON|QQ|RAFT|SIGNAL|SLACK|TEAMS|TELEGRAM|TERMINAL|TWILIO"
    "|WEBHOOK|WECOM|WEIXIN|WHATSAPP|YUANBAO"
)
_NAMES = {
    WALLET: r"(.*_)?(WALLET|SIGNER|SEED|KEYSTORE|CDP|PK)(_.*)?"
    r"|.*(PRIV(ATE)?_?KEY|MNEMONIC|PASSPHRASE|SIGNING_KEY).*|(ETH|EVM|DEPLOYER)(_SECRET)?_KEY",
    # Hermes signs in to Copilot's models with either of GitHub's usual variables.
    MODEL: rf"({_MODELS})_.*|GOOGLE_API_KEY|GH_TOKEN|GITHUB_TOKEN",
    BOT: rf"({_BOTS})_.*|.*_BOT_TOKEN|SUDO_PASSWORD|.*_PROXY",
}
# A bridge may be given a secret with such a name, but it is plainly not a key for Delphi.
_NOT_FOR_DELPHI = re.compile(
    r"(GH|GITHUB|GOOGLE)_(?!.*DELPHI).*|.*(PRIVATE|PASSWORD|_PROXY).*|PATH|HOME|DELPHI_(NETWORK|POLICY)"
)
# Short words joined by "_". A pasted key does not look like this, so it is never echoed as a name.
_VARIABLE = re.compile(r"(?=.{1,64}$)[A-Za-z][A-Za-z0-9]{0,15}(_[A-Za-z0-9]{0,15})*")

_WALLET_KEY = re.compile(r"(0[xX])?[0-9a-fA-F]{64}")
_LOGIN_WORD = r"(?:pass(?:word|wd|phrase|code)?|pwd?|secret|(?<![a-z])pin)"
_NAMES_PASSWORD = re.compile(rf"(?i)[\w-]*{_LOGIN_WORD}")
_HOLDS_PASSWORD = re.compile(rf"(?is)({_LOGIN_WORD}=).*|(://[^/:@]*:).*(?=@)")
_NAMES_SECRET = re.compile(r"(?i)token|secret|passw|credential|auth|cookie|key|dsn|(\b|_)pat\b")
# A reference to Hermes's variables, a login in a URL, or a long run of letters and digits.
_HOLDS_SECRET = re.compile(
    r"\$\{|://[^/\s]*@|(?i:bearer |(key|token|secret|password)=)|(?=[A-Za-z]{0,64}\d)[A-Za-z\d]{20}"
)
# Long, with letters and digits, and not an address: how providers' tokens look in a path.
_TOKEN = re.compile(r"(?!0x[0-9a-fA-F]{40}$)(?=.*\d)(?=.*[A-Za-z])[\w:%=+-]{20,}")
_LONG_WORD = re.compile(r"[\w-]{16,}", re.ASCII)


def foreign_kind(variable: str) -> str | None:
    """What a variable of this name holds, if that is Hermes's own or a wallet's."""
    name = variable.upper()
    return next((kind for kind, names in _NAMES.items() if re.fullmatch(names, name)), None)


def may_go_to_delphi(variable: str) -> bool:
    """A name such as HERMES_DELPHI_KEY says what it is for, unless it names a wallet too."""
    kind = foreign_kind(variable)
    is_foreign = kind == WALLET or (kind and "DELPHI" not in variable.upper())
    return not (is_foreign or _NOT_FOR_DELPHI.fullmatch(variable.upper()))


def is_variable_name(text: str) -> bool:
    return bool(_VARIABLE.fullmatch(text))


def bindable_name(variable: str, bridge: str) -> str:
    """A name under which the operator can keep the key that a program reads from `variable`."""
    if is_variable_name(variable) and not foreign_kind(variable):
        return variable
    return f"BRIDGE_{bridge.upper().replace('-', '_')}_KEY"


def has_wallet_form(value: str) -> bool:
    """A private key, with or without 0x, or the words of a seed. A hash looks the same."""
    return bool(_WALLET_KEY.fullmatch(value)) or len(value.split()) >= 12


def may_name_secret(name: str) -> bool:
    """Whether the name of a variable or a flag suggests that its value is a secret."""
    return bool(_NAMES_SECRET.search(name)) or foreign_kind(name) == WALLET


def may_hold_secret(value: str) -> bool:
    return bool(_HOLDS_SECRET.search(value))


def long_words(text: str) -> list[str]:
    """Each part that is long enough to be a key, whatever else it looks like."""
    return _LONG_WORD.findall(text)


def without_tokens(path: str) -> str:
    return "/".join("***" if _TOKEN.fullmatch(part) else part for part in path.split("/"))


def without_password(text: str, name: str = "") -> str:
    """For text that is to be hashed: a person may have chosen a password, so it can be guessed.

    `name` is that of the variable or the flag whose value the text is.
    """
    if _NAMES_PASSWORD.fullmatch(name):
        return "***"
    return _HOLDS_PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)
