//! Kafka's requests, from the socket to the reply, on a whole broker. It is kept for many inputs,
//! so a finding may need the corpus to be run before it.

use std::{cell::RefCell, sync::Arc};

use alluvion_broker::Platform;
use alluvion_config::Settings;
use alluvion_metadata::view::MemoryPages;
use alluvion_protocol::compression::Codec;
use alluvion_replication::MemoryDisk;
use alluvion_runtime::Network;
use object_store::memory::InMemory;

use crate::machine::{self, Machine};

const INPUTS_PER_BROKER: usize = 2000;
const PORTS: [&str; 2] = ["127.0.0.1:1", "127.0.0.1:2"];
const SETTINGS: &[(&str, &str)] = &[
    ("listen", "PLAINTEXT://127.0.0.1:1,SASL_PLAINTEXT://127.0.0.1:2"),
    ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256"),
    ("connection.failed.authentication.delay.ms", "0"),
    ("allow.everyone.if.no.acl.found", "true"),
    ("bootstrap.user", "a"),
    ("bootstrap.password", "a"),
    ("memory.limit.bytes", "128MiB"),
    ("l0.window.ms", "1"),
    ("metastore.partitions", "1"),
    ("offsets.topic.num.partitions", "1"),
    ("group.initial.rebalance.delay.ms", "0"),
];

struct Running {
    threads: tokio::runtime::Runtime,
    machine: Arc<Machine>,
    inputs: usize,
}

thread_local!(static RUNNING: RefCell<Option<Running>> = const { RefCell::new(None) });

/// `request` is a key, a version and a body, with which the rest of a header is made up.
fn frame(request: &[u8]) -> Vec<u8> {
    let [key, version, body @ ..] = request else { return Vec::new() };
    let header = [0, key % 96, 0, version % 20, 0, 0, 0, 1, 0xff, 0xff];
    // The padding stands for whatever fields are left, and Kafka ignores what follows those.
    let frame = [&header, body, &[0; 40]].concat();
    [&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()
}

fn produce() -> Vec<u8> {
    let batch = crate::batches::sample(Codec::None);
    let head = b"\0\x03\xff\xff\xff\xff\0\0\0\0\0\0\0\x01\0\x01a\0\0\0\x01\0\0\0\0";
    [&head[..], &(batch.len() as u32).to_be_bytes(), &batch].concat()
}

/// With a group coordinator, and a topic `a` that has records.
fn start() -> Running {
    let ((threads, runtime, machine), mut settings) = (machine::start(), Settings::default());
    SETTINGS.iter().for_each(|(key, value)| settings.set(key, value).unwrap());
    let platform = Platform {
        runtime: runtime.clone(),
        network: machine.clone(),
        disk: Arc::new(MemoryDisk::default()),
        pages: Arc::<MemoryPages>::default(),
        store: alluvion_storage::Store::plain(InMemory::new()),
        open_store: Arc::new(|_, _| Ok(alluvion_storage::Store::plain(InMemory::new()))),
    };
    threads.block_on(runtime.enter(async {
        alluvion_broker::start(settings, platform).await.unwrap();
        for request in [&b"\x0a\0\0\x01a"[..], b"\x03\0\0\0\0\x01\0\x01a", &produce()] {
            machine::exchange(machine.connect(PORTS[0]).await.unwrap(), &frame(request)).await;
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        let reply =
            machine::exchange(machine.connect(PORTS[0]).await.unwrap(), &frame(&produce())).await;
        assert_eq!(reply[23..33], [0, 0, 0, 0, 0, 0, 0, 0, 0, 2], "the second batch has offset 2");
    }));
    Running { threads, machine, inputs: 0 }
}

pub fn run(mode: u8, input: &[u8]) {
    let bytes = match mode % 8 {
        0 => input.to_vec(),
        1 => {
            let mut request = produce();
            crate::patch(&mut request, input);
            frame(&request)
        }
        _ => crate::parts(input).flat_map(frame).collect(),
    };
    RUNNING.with_borrow_mut(|running| {
        running.take_if(|running| running.inputs == INPUTS_PER_BROKER);
        let running = running.get_or_insert_with(start);
        running.inputs += 1;
        running.threads.block_on(async {
            let stream = running.machine.connect(PORTS[usize::from(mode >= 0xe0)]).await.unwrap();
            machine::exchange(stream, &bytes).await;
        });
    });
}
