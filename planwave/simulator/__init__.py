"""HCP Terraform on loopback. It shares no code with the client, so it cannot inherit the client's mistakes."""

from planwave.simulator.clock import FakeClock
from planwave.simulator.script import Change, Output, Script
from planwave.simulator.settings import Settings
from planwave.simulator.simulator import Simulator
from planwave.simulator.standalone import simulate
from planwave.simulator.state import Refused
from planwave.simulator.traffic import Fault

__all__ = ["Change", "FakeClock", "Fault", "Output", "Refused", "Script", "Settings", "Simulator", "simulate"]
