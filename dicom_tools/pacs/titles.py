"""AE titles, and who may call."""

from __future__ import annotations

import os
import re
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from dicom_tools.errors import InputError

ANY_TITLE = "*"


def checked_title(title: str) -> str:
    """Return an AE title without its padding, or raise InputError."""
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title := title.strip()):
        raise InputError("an AE title has 1 to 16 ASCII characters, and no backslash")
    return title


def own_title() -> str:
    """Return the AE title that we go by."""
    return checked_title(os.environ.get("MEDVLM_PACS_TITLE") or "MEDVLM")


class Caller(NamedTuple):
    """An AE title, or ANY_TITLE, with the addresses that it may call from. None stands for all."""

    title: str
    network: IPv4Network | IPv6Network | None = None

    @classmethod
    def parse(cls, text: str) -> Caller:
        """Read TITLE, TITLE@ADDRESS or TITLE@NETWORK/BITS. With an address, the title may be *."""
        title, at, address = text.rpartition("@") if "@" in text else (text, "", "")
        try:
            network = ip_network(address.strip(" []"), strict=False) if at else None
        except ValueError:
            raise InputError("a caller is TITLE, TITLE@IP or TITLE@IP/BITS: give a host by its IP address") from None
        if title.strip() == ANY_TITLE and not (network and network.prefixlen):
            raise InputError("a caller with the title * needs an address, or it would be anyone")
        return cls(checked_title(title), network)

    def is_at(self, host: str) -> bool:
        """Tell whether it may call from an IP address."""
        address = ip_address(host.partition("%")[0])
        return self.network is None or (getattr(address, "ipv4_mapped", None) or address) in self.network
