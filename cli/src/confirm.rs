//! Asks before a command destroys something.

use std::io::{self, IsTerminal};

use anyhow::ensure;
use clap::Args;

use crate::output::note;

#[derive(Args)]
pub struct Confirm {
    /// Do not ask first. Needed where there is no terminal to ask on.
    #[arg(long, short)]
    yes: bool,
}

impl Confirm {
    /// `deed` completes "This will ...".
    pub fn ask(&self, deed: &str) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(io::stdin().is_terminal(), "this would {deed}; add --yes to go ahead");
        note(&format!("This will {deed}. Go ahead? [y/N] "));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
        Ok(())
    }
}
