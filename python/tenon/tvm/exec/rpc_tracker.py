"""python -m tenon.tvm.exec.rpc_tracker"""

from . import _launch

if __name__ == "__main__":
    flags = _launch.parser_for("Runs `tenon relay`, with the flags of TVM's RPC tracker.", 9190, 9199).parse_args()
    _launch.become(["relay", *_launch.address(flags)], flags.silent)
