//! Lines of JSON logs, in and out through command lines.

use std::{fs::File, io::Write, path::Path, process::Stdio};

use alluvion_harness::{Broker, binary, tool};
use alluvion_protocol::{batch::Batch, records::MAX_PLAIN_BYTES};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{Pair, add, new_topic, seconds};
use crate::{search::logs::Logs, speed::Report};

const LINES: usize = 200_000;
const PARTITIONS: i32 = 6;

pub(super) fn lines(count: usize) -> NamedTempFile {
    let (mut file, mut logs) = (NamedTempFile::new().unwrap(), Logs::new(count));
    for _ in 0..count / 1000 {
        let (batch, mut lines) = (logs.batch(1000), Vec::new());
        let add = |record: alluvion_protocol::records::Record| {
            lines.extend(record.value.into_iter().flatten().chain(*b"\n"));
        };
        Batch::first(&batch).unwrap().scan(MAX_PLAIN_BYTES, add).unwrap();
        file.write_all(&lines).unwrap();
    }
    file
}

/// Times a command line that must succeed, and that prints this many lines. `input` is its standard input.
async fn run(program: &Path, arguments: &str, input: Option<&Path>, lines: usize) -> f64 {
    let (mut command, output) = (Command::new(program), NamedTempFile::new().unwrap());
    command
        .args(arguments.split_whitespace())
        .stdout(output.reopen().unwrap())
        .stderr(Stdio::null());
    command.stdin(input.map_or(Stdio::null(), |path| File::open(path).unwrap().into()));
    let took =
        seconds(async { assert!(command.status().await.unwrap().success(), "{arguments}") }).await;
    let printed =
        std::fs::read(output.path()).unwrap().into_iter().filter(|it| *it == b'\n').count();
    assert!(input.is_some() || printed == lines, "{arguments}: {printed} lines");
    took
}

pub(super) async fn kcat_in(address: &str, topic: &str, options: &str, input: &Path) -> f64 {
    run(&tool("kcat/bin/kcat"), &format!("-P -b {address} -t {topic} {options}"), Some(input), 0)
        .await
}

/// Its queue has room for all. It would otherwise rest for a second whenever that fills, and little else would be timed.
async fn kcat_out(address: &str, topic: &str, options: &str, count: usize) -> f64 {
    let queue = "-X queued.min.messages=10000000 -X queued.max.messages.kbytes=2000000";
    let arguments = format!("-C -b {address} -t {topic} -c {count} {queue} {options}");
    run(&tool("kcat/bin/kcat"), &arguments, None, count).await
}

pub async fn kcat_on_both(report: &mut Report) {
    let pair = Pair::start(&[], &[]).await;
    let authority = pair.authority.certificate();
    let tls = format!("-X security.protocol=ssl -X ssl.ca.location={}", authority.display());
    for (kind, small, writing, both) in [
        ("lines", LINES, "", ""),
        ("lines in zstd", LINES, "-z zstd", ""),
        (
            "lines in batches of one",
            LINES / 10,
            "-X batch.num.messages=1 -X sticky.partitioning.linger.ms=0",
            "",
        ),
        ("lines over TLS", LINES, "", &tls),
    ] {
        let (files, mut times) = ([lines(small), lines(10 * small)], [[[0.0; 2]; 2]; 2]);
        for (side, plain) in pair.addresses().into_iter().enumerate() {
            let address =
                if both.is_empty() { plain.clone() } else { pair.tls_ports[side].to_string() };
            // The first run warms a JVM up.
            for (at, count) in [(1, 10 * small), (0, small), (1, 10 * small)] {
                let (topic, options) =
                    (new_topic(&plain, PARTITIONS, &[]).await, format!("{writing} {both}"));
                times[0][side][at] = kcat_in(&address, &topic, &options, files[at].path()).await;
                times[1][side][at] = kcat_out(&address, &topic, both, count).await;
            }
        }
        for (verb, [ours, theirs]) in ["writes", "reads"].into_iter().zip(times) {
            add(report, &format!("kcat {verb} {kind}"), small, ours, Some(("Kafka", theirs)));
        }
    }
}

/// Both against Alluvion. The search is for something that no record has, so kcat has only to read.
pub async fn cli_beside_kcat(report: &mut Report) {
    let mut broker = Broker::new(&[]).in_default_mode();
    broker.start().await;
    let (address, mut times) = (broker.address(), [[[0.0; 2]; 2]; 3]);
    let cli = async |arguments: String, input, lines| {
        run(&binary(), &format!("{arguments} --bootstrap-server {address}"), input, lines).await
    };
    let files = [lines(LINES), lines(10 * LINES)];
    for (at, count) in [LINES, 10 * LINES].into_iter().enumerate() {
        let (topic, other) = (
            new_topic(&address, PARTITIONS, &[]).await,
            new_topic(&address, PARTITIONS, &[]).await,
        );
        times[0][0][at] = cli(format!("produce {topic}"), Some(files[at].path()), 0).await;
        times[0][1][at] = kcat_in(&address, &other, "", files[at].path()).await;
        times[1][0][at] = cli(format!("consume {topic}"), None, count).await;
        times[1][1][at] = kcat_out(&address, &topic, "", count).await;
        broker.cli(&format!("topic alter {topic} --config search.enable=true")).await;
        times[2][0][at] = cli(format!("search {topic} --where value.trace=none"), None, 0).await;
        times[2][1][at] = times[1][1][at];
    }
    for (command, [ours, theirs]) in ["produce", "consume", "search"].into_iter().zip(times) {
        add(report, &format!("alluvion {command}, lines"), LINES, ours, Some(("kcat", theirs)));
    }
}
