use std::io::IsTerminal;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Sends this crate's logs to standard error. Those of libraries stay off at every level: they quote whole
/// objects, `userData` included.
pub fn init(format: Format, level: LevelFilter) {
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let coloured = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = match format {
        Format::Text => logs.with_ansi(coloured).boxed(),
        Format::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(logs).with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level)).init();
}
