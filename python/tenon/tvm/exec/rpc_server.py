"""python -m tenon.tvm.exec.rpc_server"""

from . import _launch


def main() -> None:
    parser = _launch.parser_for("Runs `tenon serve`, with the flags of TVM's RPC server.", 9090, 9199)
    parser.add_argument(
        "--tracker", metavar="HOST:PORT", help="the tracker or proxy to dial in to, in place of listening"
    )
    parser.add_argument("--key", help="the name that clients ask for this server by")
    parser.add_argument("--custom-addr", help="has no effect, since clients reach this server through the tracker")
    parser.add_argument("--load-library", help="is refused")
    flags = parser.parse_args()
    if flags.load_library:
        parser.error("an artifact holds all of its code, so there is no library to load; leave out --load-library")
    if flags.tracker and not flags.key:
        parser.error("--tracker needs --key, the name that clients ask for this server by")
    where = ["--relay", flags.tracker] if flags.tracker else _launch.address(flags)
    _launch.become(["serve", *where, *(["--key", flags.key] if flags.key else [])], flags.silent)


if __name__ == "__main__":
    main()
