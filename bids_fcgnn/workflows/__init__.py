"""Nipype graphs of steps, and the order in which a command runs them."""

import os

# Nipype would otherwise look for a newer release on the network when it is imported.
os.environ["NIPYPE_NO_ET"] = os.environ["NO_ET"] = "1"
