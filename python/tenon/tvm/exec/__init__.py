"""TVM's commands for servers, which start `tenon serve` and `tenon relay`."""
