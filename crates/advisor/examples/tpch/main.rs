//! Reproduces the published advice for TPC-H's `lineitem`. With `--queries`, it prints the queries instead,
//! as a workload file for `ninecell advise`.

mod lineitem;

use std::error::Error;
use std::io::{Write, stdout};

use ninecell_advisor::{Mode, Settings, advise};

fn main() -> Result<(), Box<dyn Error>> {
    let text = match std::env::args().nth(1).as_deref() {
        None => advise(&lineitem::workload()?, &Settings { mode: Mode::Published, ..Settings::default() })?
            .to_string(),
        Some("--queries") => lineitem::queries(),
        Some(_) => return Err("the only option is --queries".into()),
    };
    Ok(stdout().write_all(text.as_bytes())?)
}
