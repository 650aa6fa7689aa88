"""Makes NCCL use its shared-memory transport between ranks of one GPU.

NCCL_P2P_DISABLE=1 does not, since it still allows peers at no distance. So the peer-to-peer
transport is given the answer of CollNet's, which never connects two ranks.
"""

import ctypes
import importlib.util
import subprocess
from pathlib import Path

CAN_CONNECT = 8  # in an ncclTransport, after its name


def refuse_peer_to_peer(path=None):
    """By default in the NCCL of NVIDIA's wheel."""
    if path is None:
        (package,) = importlib.util.find_spec("nvidia.nccl").submodule_search_locations
        path = Path(package, "lib/libnccl.so.2")
    lines = subprocess.check_output(["nm", "--defined-only", path], text=True).splitlines()
    offsets = {name: int(offset, 16) for offset, _, name in map(str.split, lines)}
    known = ctypes.cast(ctypes.CDLL(str(path)).ncclGetVersion, ctypes.c_void_p).value
    bias = known - offsets["ncclGetVersion"]
    peer_to_peer, collnet = (
        ctypes.c_uint64.from_address(bias + offsets[name] + CAN_CONNECT)
        for name in ("p2pTransport", "collNetTransport")
    )
    peer_to_peer.value = collnet.value
