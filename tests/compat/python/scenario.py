"""What the Python clients share: the verbs of clients.rs, each answered by a function."""

import select
import sys

NAME = "scenario"
RETENTION = "retention.ms"
BOOTSTRAP = sys.argv[1]


def records(first):
    """The arguments of each send, which all three clients name alike."""
    for number in range(first, first + 600):
        yield {
            "partition": number % 6,
            "key": b"k%d" % number,
            "value": b"v%d" % number,
            "headers": [("header", b"h%d" % number)],
        }


def show(partition, offset, key, value, headers):
    header = dict(headers)["header"]
    print(partition, offset, key.decode(), value.decode(), header.decode(), flush=True)


def input_is_open():
    return not select.select([sys.stdin], [], [], 0)[0]


def serve(verbs, client_error):
    for line in sys.stdin:
        verb, number = line.split()
        try:
            answer = getattr(verbs, verb.replace("-", "_"))(int(number))
        except client_error as error:
            answer = ["error", repr(error)]
        if verb == "consume":
            return
        print(*answer or [], flush=True)
