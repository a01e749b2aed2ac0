#!/bin/sh
# Runs three brokers on loopback, over one folder as their store, until Ctrl-C.
# Usage: cluster.sh [ALLUVION [FOLDER]]
set -eu
alluvion=${1:-alluvion}
folder=${2:-alluvion-data/cluster}
seeds=1@127.0.0.1:9093,2@127.0.0.1:9193,3@127.0.0.1:9293

brokers=
stop() {
    for broker in $brokers; do kill "$broker" 2>/dev/null || true; done
    wait
}
trap stop INT TERM

for node in 1 2 3; do
    step=$((100 * (node - 1)))
    "$alluvion" serve --node-id "$node" --seeds "$seeds" \
        --data-dir "$folder/broker-$node" --store "$folder/bucket" \
        --listen "127.0.0.1:$((9092 + step))" --peer-listen "127.0.0.1:$((9093 + step))" \
        --admin-listen "127.0.0.1:$((9644 + step))" &
    brokers="$brokers $!"
done
wait
