"""Calling the insight tools in tests."""

from fractions import Fraction
from pathlib import Path

from tool_rig import ROOMY_POLICY


def lift_quota(environ):
    policy = Path(environ["HERMES_HOME"]) / "lifted.toml"
    policy.write_text(ROOMY_POLICY)
    environ["DELPHI_POLICY"] = str(policy)


def ask(delphi, tool, caller="local", **arguments):
    result = delphi.call(f"delphi_{tool}", arguments, caller)
    assert result["ok"], result
    return result


def raw(decimal, digits=6):
    scaled = Fraction(decimal) * 10**digits
    assert scaled.denominator == 1
    return int(scaled)
