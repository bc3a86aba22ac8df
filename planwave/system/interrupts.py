"""How long an apply's interrupt waits for somebody else's signal. A second one makes the engine abandon its work.

A CI runner or an init system signals every process of a job, in any order. Whoever is about to interrupt an engine
therefore waits a moment, and then sends nothing if the engine has been signalled already.
"""

WAIT_SECONDS = 0.5  # short, as an apply goes on meanwhile and a person may be stopping it
# On top of that. SIGTERM is how a whole job is ended, and it may be killed 10 s later.
WAIT_SECONDS_AFTER_SIGTERM = 2.0
