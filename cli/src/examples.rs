//! Puts the lines of `examples.txt` at the end of the help of the commands that they run.

use clap::Command;

const EXAMPLES: &str = include_str!("examples.txt");

/// `path` is how the command is typed, as in `alluvion topic list`. One with subcommands shows
/// the first example of each.
pub fn add(mut command: Command, path: &str) -> Command {
    let of = |path: &str| {
        let words = format!("{path} ");
        EXAMPLES.lines().filter(move |line| format!("{line} ").contains(&words))
    };
    let names = Vec::from_iter(command.get_subcommands().map(|it| it.get_name().to_owned()));
    let mut lines = if names.is_empty() { of(path).collect() } else { Vec::new() };
    for name in names {
        let path = format!("{path} {name}");
        lines.extend(of(&path).next());
        command = command.mut_subcommand(name, |inner| add(inner, &path));
    }
    command.after_help(format!("Examples:\n  {}", lines.join("\n  ")))
}
