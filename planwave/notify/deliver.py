"""Sends one message, as a process of its own: that can be ended if it hangs, and Apprise's log goes nowhere."""

import json
import os
import sys

VARIABLE = "PLANWAVE_MESSAGE"  # as anybody can read a process's arguments

if __name__ == "__main__":
    from apprise import Apprise, AppriseAsset

    message = json.loads(os.environ[VARIABLE])
    service = Apprise(message.pop("address"), asset=AppriseAsset(app_id="planwave"))
    sys.exit(not service.notify(**message, body_format="text"))
