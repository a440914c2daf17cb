import json
import random
import subprocess
from pathlib import Path

import confined
import required_parts
from hermes_gensyn_delphi.policy.abi import Returned, decode_multicall, encode_multicall
from hermes_gensyn_delphi.policy.contracts import ContractCall, Event, Function

FOLDER = Path(__file__).parents[1] / "node"
INPUTS = {
    "marketProxiesExist": "address[]",
    "quoteBuyExactOut": "address,uint256,uint256",
    "quoteSellExactIn": "address,uint256,uint256",
    "spotPrice": "address,uint256",
    "spotPrices": "address,uint256[]",
    "spotImpliedProbability": "address,uint256",
    "spotImpliedProbabilities": "address,uint256[]",
    "marketStatus": "address",
    "getMarket": "address",
    "totalSupply": "address,uint256",
    "balanceOf": "address,address,uint256",
    "TOKEN": "",
    "decimals": "",
    "getBlockNumber": "",
}


def value(dice, kind):
    if kind.endswith("[]"):
        return tuple(value(dice, kind[:-2]) for _ in range(dice.randrange(5)))
    if kind == "address":
        return f"0x{dice.getrandbits(160):040x}"
    return dice.choice((0, 1, 2**256 - 1, dice.getrandbits(200)))


def as_text(item):
    return list(map(as_text, item)) if isinstance(item, tuple) else str(item)


def case(dice, function):
    """A call, what it must decode to, and the two as viem is told them."""
    inputs = INPUTS[function.solidity]
    arguments = tuple(value(dice, kind) for kind in inputs.split(",") if kind)
    call = ContractCall(value(dice, "address"), function, arguments)
    told = {
        "to": call.to,
        "signature": f"{function.solidity}({inputs})",
        "args": as_text(arguments),
    }
    if dice.random() < 0.2:
        data = dice.randbytes(dice.choice((0, 4, 68))).hex()
        return call, Returned(revert=data[:8]), told | {"revert": f"0x{data}"}
    words = tuple(value(dice, "uint256") for _ in range(dice.choice((1, 3, 11))))
    returns = "uint256[]" if function.returns == "array" else f"uint256[{len(words)}]"
    wanted = Returned(values=words[:1] if function.returns == "word" else words)
    return call, wanted, told | {"returns": returns, "values": as_text(words)}


def test_every_function_is_encoded_and_decoded_as_viem_does():
    if not (FOLDER / "node_modules" / "viem").is_dir():
        required_parts.missing("viem (run `npm ci` in tests/node)")
    dice = random.Random(1)
    batches = [list(Function)] + [dice.choices(list(Function), k=n) for n in range(30)]
    cases = [[case(dice, function) for function in batch] for batch in batches]
    done = subprocess.run(
        [confined.program("node"), FOLDER / "viem.mjs"],
        input=json.dumps([[told for *_, told in batch] for batch in cases]).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    for batch, (request, reply) in zip(cases, json.loads(done.stdout), strict=True):
        calls = [call for call, *_ in batch]
        assert encode_multicall(calls) == request
        assert decode_multicall(calls, bytes.fromhex(reply[2:])) == [got for _, got, _ in batch]


def test_every_events_topic_is_the_hash_of_its_signature():
    if not (FOLDER / "node_modules" / "viem").is_dir():
        required_parts.missing("viem (run `npm ci` in tests/node)")
    script = """const { toEventSelector } = require("viem");
    for (const signature of process.argv.slice(1)) console.log(toEventSelector(signature));"""
    command = [confined.program("node"), "-e", script, *(event.signature for event in Event)]
    done = subprocess.run(command, cwd=FOLDER, stdout=subprocess.PIPE, check=True, text=True)
    assert done.stdout.split() == [event.topic for event in Event]
