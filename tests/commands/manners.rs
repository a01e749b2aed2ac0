//! What all commands share: help, exit codes, units, questions and pipes.

use std::process::{Command, Output, Stdio};

use alluvion_harness::{Broker, Port, binary};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::failure;

fn run(arguments: &[&str]) -> Output {
    let mut command = Command::new(binary());
    command.args(arguments).env_clear().stdin(Stdio::null()).output().unwrap()
}

/// The examples of this command, or of all those under it.
fn examples(path: &[&str]) -> Vec<String> {
    let help = String::from_utf8(run(&[path, &["--help"]].concat()).stdout).unwrap();
    let section = |title| {
        let lines = help.lines().skip_while(move |line| *line != title).skip(1);
        lines.map(str::trim).take_while(|line| !line.is_empty())
    };
    for line in section("Arguments:")
        .chain(section("Options:"))
        .filter(|it| it.starts_with(['-', '<', '[']))
    {
        // Where help is long, it begins on the next line.
        let next = help
            .lines()
            .skip_while(|it| it.trim() != line)
            .nth(1)
            .filter(|it| it.starts_with("          "));
        let words = line.split_once("  ").map(|it| it.1).or(next).unwrap_or_default().trim();
        assert!(words.starts_with(|it| it != '['), "{path:?} has no help for {line}");
    }
    let names = section("Commands:").filter_map(|line| line.split(' ').next());
    let names = Vec::from_iter(names.filter(|name| *name != "help"));
    assert!(section("Examples:").count() > 0, "cli/src/examples.txt has nothing for {path:?}");
    match names.is_empty() {
        true => section("Examples:").map(str::to_owned).collect(),
        false => names.into_iter().flat_map(|name| examples(&[path, &[name]].concat())).collect(),
    }
}

#[test]
fn every_command_has_examples_that_it_understands() {
    assert_eq!(run(&["topic", "create", "--no-such-flag"]).status.code(), Some(2));
    assert_eq!(run(&["serve", "--tls", "--set", "no.such.setting=1"]).status.code(), Some(2));
    for example in examples(&[]) {
        let words = example.split(' ').skip_while(|word| *word != "alluvion").skip(1);
        let mut words = Vec::from_iter(words.take_while(|word| !word.starts_with(['>', '|'])));
        // Each stops at a file or a setting, after its arguments are parsed and before it connects.
        match words[0] {
            "serve" | "doctor" => words.extend(["--set", "no.such.setting=1"]),
            _ => words.extend(["--command-config", "/dev/null/no-such-file"]),
        }
        let output = run(&words);
        if words[0] == "completions" {
            assert!(String::from_utf8(output.stdout).unwrap().contains("add-partitions"));
        } else {
            assert_eq!(output.status.code(), Some(1), "{example}: {output:?}");
        }
    }
}

#[tokio::test]
async fn nothing_is_destroyed_without_a_yes() {
    let broker = Broker::started(&["offsets.topic.num.partitions=1"]).await;
    broker.try_cli(&["produce", "t"], b"kept\n").await;
    broker.cli("consume t --group g").await;
    broker.try_cli(&["user", "create", "ann"], b"password").await;
    for command in [
        "topic delete t",
        "topic trim t --offset end",
        "group delete g",
        "group reset-offsets g --topic t --to start",
        "transaction abort id",
        "storage repair",
        "cluster decommission 1",
        "cluster upgrade",
        "user delete ann",
        "acl delete --user ann --operation read --topic t",
        "quota delete --user ann",
    ] {
        // A yes that is piped in is not a person's.
        let said = failure(&broker, &Vec::from_iter(command.split(' ')), b"y\n").await;
        assert!(said.ends_with("add --yes to go ahead\n"), "{command}: {said}");
    }
    assert_eq!(broker.cli("consume t").await, "kept\n");
    assert_eq!(broker.cli_json("group describe g").await["partitions"][0]["offset"], 1);
    assert_eq!(
        broker.cli_json("group reset-offsets g -t t --to-time 2h --dry-run").await[0]["offset"],
        0
    );
}

#[tokio::test]
#[ignore = "needs util-linux's script; make compat runs it"]
async fn on_a_terminal_it_asks_and_shows_progress() {
    let broker = Broker::started(&[]).await;
    let on_terminal = async |command: &str, typed: &[u8]| {
        let mut script = tokio::process::Command::new("script");
        script.args(["-qec", &format!("\"$ALLUVION\" {command}"), "/dev/null"]);
        script.env("ALLUVION", binary()).env("ALLUVION_BOOTSTRAP_SERVER", broker.address());
        script.current_dir(&broker.folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = script.kill_on_drop(true).spawn().unwrap();
        let mut keyboard = script.stdin.take().unwrap();
        keyboard.write_all(typed).await.unwrap();
        String::from_utf8(script.wait_with_output().await.unwrap().stdout).unwrap()
    };
    assert!(on_terminal("produce t log", b"").await.contains("####] 0 of 0 MiB"));
    assert!(on_terminal("topic delete t", b"\n").await.contains("nothing was changed"));
    let said = on_terminal("topic delete t", b"Y\n").await;
    assert!(
        said.contains("and all its records. Go ahead?") && said.contains("deleted t"),
        "{said}"
    );
}

#[tokio::test]
async fn units_are_understood_errors_say_what_to_do_and_a_closed_pipe_is_no_error() {
    let broker = Broker::started(&[]).await;
    broker.cli("topic create t -c retention.ms=7d -c retention.bytes=64MiB").await;
    let setting = |name, value| json!({ "setting": name, "value": value });
    assert_eq!(
        broker.cli_json("topic alter t -c segment.ms=90s -c retention.ms=-1").await,
        json!([
            setting("retention.bytes", "67108864"),
            setting("retention.ms", "-1"),
            setting("segment.ms", "90000")
        ])
    );
    broker.cli("cluster health --wait --timeout 2m").await;
    let ambiguous = run(&["topic", "create", "u", "-c", "retention.bytes=64MB"]);
    assert!(String::from_utf8(ambiguous.stderr).unwrap().contains("KiB, MiB, GiB"));

    assert!(failure(&broker, &["consume", "u"], b"").await.contains("hint: `alluvion topic list`"));
    let closed = Port::reserve();
    let refused = run(&["topic", "list", "-b", &closed.to_string()]);
    assert!(String::from_utf8(refused.stderr).unwrap().contains("hint: start a broker"));

    broker.try_cli(&["produce", "t"], b"record\n").await;
    for command in ["consume t --follow", "topic list", "completions zsh", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut alluvion = Command::new(binary());
        alluvion.args(command.split(' ')).args(["-b", &broker.address()]).stdout(writer);
        let output = alluvion.output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
    }
}
