"""python -m tenon.tvm.exec.rpc_proxy"""

from . import _launch


def main() -> None:
    parser = _launch.parser_for("Runs `tenon relay`, with the flags of TVM's RPC proxy.", 9090, 9199)
    parser.add_argument("--web-port", type=int, help="has no effect, since there are no servers in browsers")
    parser.add_argument("--example-rpc", nargs="?", const="1", help="is refused")
    parser.add_argument("--tracker", help="is refused")
    flags = parser.parse_args()
    if flags.example_rpc:
        parser.error("there is no example page for a browser; leave out --example-rpc")
    if flags.tracker:
        parser.error(
            "this proxy is a tracker too; leave out --tracker, and give its own address to clients and servers"
        )
    _launch.become(["relay", *_launch.address(flags)], flags.silent)


if __name__ == "__main__":
    main()
