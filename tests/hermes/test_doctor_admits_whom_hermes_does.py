"""Doctor's verdict on who is admitted, against the real Hermes's, over generated homes."""

import json
import random
import re
import shutil

import pytest
import yaml
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.hermes.audience import FORCED, audiences
from hermes_gensyn_delphi.hermes.public.plan import opening
from hermes_gensyn_delphi.home import edit
from hermes_gensyn_delphi.home.config import HomeConfig
from hermes_run import PYTHON, VERSION, Hermes, merge

pytestmark = pytest.mark.gateway

ASK_HERMES = """
import importlib, json, os, shutil, sys
from gateway.authz_mixin import GatewayAuthorizationMixin
from gateway.config import Platform, load_gateway_config
from gateway.session import SessionSource
from hermes_cli.env_loader import load_hermes_dotenv
import gateway.run
from gateway import pairing

# Each case is copied into the one home, since newer Hermes loads every plugin anew for another.
clean, answers, home = dict(os.environ), [], os.environ["HERMES_HOME"]
for number, (case, name, environ) in enumerate(json.load(open(sys.argv[1]))):
    for folder in ("pairing", "platforms"):
        shutil.rmtree(f"{home}/{folder}", ignore_errors=True)
    shutil.copytree(case, home, dirs_exist_ok=True)
    for file in (".env", "config.yaml"):
        os.utime(f"{home}/{file}", (number, number))  # Hermes caches a file by its time
    os.environ.clear()
    os.environ.update(clean, **environ)
    for _ in range(2):  # the `hermes` program loads it, and then the gateway does
        load_hermes_dotenv(hermes_home=home)
    importlib.reload(pairing)  # it chooses its folder once
    if loader := sys.modules.get("gateway.config_loader"):
        importlib.reload(loader)  # it remembers that the last case's config.yaml opened all
    door, platform = GatewayAuthorizationMixin(), Platform(name)
    door.config, door.pairing_store = load_gateway_config(), pairing.PairingStore()
    on = platform in door.config.platforms and door.config.platforms[platform].enabled

    def admitted(user, **more):
        places = (SessionSource(platform, "-5", chat_type=x, user_id=user, **more) for x in KINDS)
        return on and any(map(door._is_user_authorized, places))

    KINDS = "dm", "group"
    strangers = admitted("9") or admitted("9", is_bot=True)
    reach = "strangers" if strangers else "listed" if admitted("7") else "nobody"
    silent = door._get_unauthorized_dm_behavior(platform) == "ignore"
    answers.append([reach, admitted("42") and silent])
print(json.dumps(answers))
"""
REACH = ["nobody", "listed", "strangers"]
TURN_ON = {
    "telegram": "TELEGRAM_BOT_TOKEN=made-up-1",
    "discord": "DISCORD_BOT_TOKEN=made-up-1",
    "slack": "SLACK_BOT_TOKEN=made-up-1",
    "matrix": "MATRIX_ACCESS_TOKEN=made-up-1\nMATRIX_HOMESERVER=http://127.0.0.1:1",
    "sms": "TWILIO_ACCOUNT_SID=none",
    "whatsapp": "WHATSAPP_ENABLED=true",
}
SWITCH = ["true", "TRUE", "1", "yes", "on", "false", "0", "", "maybe"]
LIST = ["7", "7, 8", "8", "*", "8,*", "", "7*"]
KEYS = {
    "telegram": {
        "allow_from": LIST,
        "group_allow_from": [*LIST, "-5"],
        "group_allowed_chats": ["-5", "*"],
        "allow_bots": ["all", "none"],
    },
    "discord": {"allow_from": LIST},
    "whatsapp": {"allow_from": LIST},
    "matrix": {"allowed_users": LIST},
    "slack": {"allow_bots": ["mentions", "none"]},
}
SPELLINGS = [
    "{name}={value}",
    "  export {name} = '{value}'  ",
    '{name}="{value}" # note',
    "{name}=false\n{name}={value}",
    "# {name}={value}",
    "V{n}={value}\n{name}=${{V{n}}}",
    "{name}=${{V{n}}}\nV{n}={value}",
    "{name}=${{UNSET:-{value}}}",
    "{name}=${{S{n}}}",  # from the shell
    'NOTE{n}="a\n{name}={value}\nb"',
    "",  # in the shell alone
]


def generate(chance, newer):
    """`newer` adds spellings that only later releases take, so doctor may find more than 0.19."""
    platform = chance.choice(["telegram", "telegram", *TURN_ON])
    p = platform.upper()
    lists = [*LIST, '["*"]', '["7"]', "[]", ","] if newer else LIST
    variables = {f"{x}_ALLOW_ALL_USERS": SWITCH for x in (p, "GATEWAY")}
    variables |= {f"{x}_ALLOWED_USERS": lists for x in (p, "GATEWAY")}
    variables[f"{p}_ALLOW_BOTS"] = ["All", "mentions", "none", ""]
    if platform == "telegram":
        variables |= {
            f"{p}_GROUP_ALLOWED_USERS": [*lists, "-5"],
            f"{p}_GROUP_ALLOWED_CHATS": ["-5"],
        }
    lines, shell, block = [TURN_ON[platform]], {}, {}
    for n, name in enumerate(chance.sample(sorted(variables), chance.randint(0, 3))):
        value, spelling = chance.choice(variables[name]), chance.choice(SPELLINGS)
        shell[f"S{n}" if spelling else name] = value
        lines.append(spelling.format(name=name, value=value, n=n))
    for key, values in KEYS.get(platform, {}).items():
        if chance.random() < 0.3:
            value = chance.choice(values)
            listed = key != "allow_bots" and value and chance.random() < 0.5
            block[key] = value.split(",") if listed else value
    if chance.random() < 0.1:
        block["enabled"] = chance.choice([True, False, "no"])
    paths = [(platform,), ("platforms", platform), ("gateway", "platforms", platform)]
    if newer:
        paths += [("gateway", platform)]
        paths += [(*path, "extra") for path in paths]
    config = {"security": {"allow_lazy_installs": False}}
    for number, path in enumerate(chance.sample(paths, chance.randint(1, 3) if newer else 1)):
        # A second block repeats the first, empties its lists, or only stands in its way.
        others = [block, dict.fromkeys(block.keys() - {"enabled"}, ""), {"reactions": False}]
        tree = json.loads(json.dumps(chance.choice(others) if number else block))
        for key in reversed(path):
            tree = {key: tree}
        merge(config, tree)
    if newer and chance.random() < 0.2:
        merge(
            config, chance.choice([{"allow_all_users": True}, {"gateway": {"allow_all_users": 1}}])
        )
    text = "\n".join(lines).replace("\n", chance.choice(["\n", "\r\n"]))
    encoding = chance.choice(["utf-8", "utf-8", "utf-16"])
    return platform, text.encode(encoding), config, shell


def is_forced_on(platform, config):
    """By a variable, against config.yaml. Newer Hermes leaves such a platform off."""
    return platform in FORCED and bool(re.search(r'"enabled": (false|"no")', json.dumps(config)))


def names_a_later_line(env):
    """Newer Hermes leaves such a ${NAME} blank."""
    return bool(re.search(rb"\$\{(V\d)\}\s+\1=", env.replace(b"\0", b"")))


def verdict(home, platform, shell):
    audience = audiences(HomeConfig(home, shell), {}).get(platform)
    if not audience:
        return "nobody"
    # On Discord the switch for all platforms opens only the buttons, which Hermes is not asked of.
    listed = any(x.kind == "users" for x in audience.routes) and platform == "discord"
    everyone = set(audience.everyone) - ({"GATEWAY_ALLOW_ALL_USERS"} if listed else set())
    if everyone or audience.crowds:
        return "strangers"
    return "listed" if "7" in audience.users else "nobody"


def closed_copy(home, platform, shell):
    """The home after `public --owner 42`, or None where that is not for `public` to do."""
    is_utf8 = not (home / ".env").read_bytes().startswith(b"\xff")
    if platform == "whatsapp" or not is_utf8 or verdict(home, platform, shell) == "nobody":
        return None
    copy = shutil.copytree(home, home.with_name(f"{home.name}-closed"))
    changes = opening(
        Settings({**shell, "HERMES_HOME": str(copy)}), False, platform, "42", True
    ).changes
    edit.write(changes.originals, changes.draft)
    return copy


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("homes"), random.Random(1)
    cases, asked, closed = [], [], []
    for number in range(300):
        newer, home = number % 5 < 2, folder / str(number)
        platform, env, config, shell = case = generate(chance, newer)
        home.mkdir()
        (home / ".no-bundled-skills").touch()
        (home / ".env").write_bytes(env)
        (home / "config.yaml").write_text(yaml.safe_dump(config))
        if number % 10 == 1:
            paired = home / chance.choice(["pairing", "platforms/pairing"])
            paired.mkdir(parents=True)
            (paired / f"{platform}-approved.json").write_text('{"7": {}}')
        is_forced = is_forced_on(platform, config)
        disputed = newer or is_forced or names_a_later_line(env)
        cases.append((case, disputed, verdict(home, platform, shell)))
        asked.append([str(home), platform, shell])
        in_short = config.get("gateway", {}).get(platform, {})  # which 0.19 does not read
        is_off = (is_forced or in_short.get("enabled") in (False, "no")) and VERSION >= (0, 21, 4)
        if not is_off and (copy := closed_copy(home, platform, shell)):
            closed.append((case, [str(copy), platform, shell]))
    (folder / "asked.json").write_text(json.dumps([*asked, *(x for _, x in closed)]))
    with Hermes(folder) as hermes:
        done = hermes.run(str(folder / "asked.json"), command=[PYTHON, "-P", "-c", ASK_HERMES])
    assert done.returncode == 0, done.stderr
    real = json.loads(done.stdout)
    before = [(*case, reach) for case, (reach, _) in zip(cases, real, strict=False)]
    return before, [(case, x) for (case, _), x in zip(closed, real[len(cases) :], strict=True)]


def test_doctor_never_finds_fewer_people_than_hermes_admits(answers):
    assert not [x for *x, ours, real in answers[0] if REACH.index(ours) < REACH.index(real)]


def test_doctor_finds_exactly_whom_hermes_admits_where_its_releases_agree(answers):
    assert not [
        (x, ours, real) for x, disputed, ours, real in answers[0] if ours != real and not disputed
    ]
    assert all(sum(real == reach for *_, real in answers[0]) >= 20 for reach in REACH)


def test_after_public_hermes_admits_the_owner_alone_and_offers_no_pairing_code(answers):
    assert not [(case, real) for case, real in answers[1] if real != ["nobody", True]]
    assert len(answers[1]) >= 40


@pytest.mark.parametrize("environ", [{}, {"ME": "42"}], ids=["outside Hermes", "inside"])
def test_list_that_newer_hermes_leaves_blank_does_not_hide_the_switch(tmp_path, environ):
    env = f"{TURN_ON['telegram']}\nGATEWAY_ALLOW_ALL_USERS=true\n"
    (tmp_path / ".env").write_text(env + "TELEGRAM_ALLOWED_USERS=${ME}\nME=42")
    assert verdict(tmp_path, "telegram", environ) == "strangers"
    (tmp_path / ".env").write_text(env + "ME=42\nTELEGRAM_ALLOWED_USERS=${ME}")
    assert verdict(tmp_path, "telegram", environ) == "nobody"
