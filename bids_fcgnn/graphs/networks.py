"""The functional network of a region, from its name."""

import re

# Yeo's seven, as Schaefer's atlases spell them. The 17 are parts of these, apart from TempPar.
_NETWORK = re.compile(r"(?:^|_)[LR]H_(Vis|SomMot|DorsAttn|SalVentAttn|Limbic|Cont|Default|TempPar)[A-Za-z]*(?:_|$)")


def network_of(region: str) -> str | None:
    """The part of a Schaefer name after the network has changed between releases, so it is not looked at."""
    match = _NETWORK.search(region)
    return match[1] if match else None
