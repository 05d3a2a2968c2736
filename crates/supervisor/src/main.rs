//! PID 1 of a sandbox pod. It takes one job from the controller, runs it confined, and reports on it.

mod cell;
mod collect;
mod confine;
mod connection;
mod facts;
mod file_version;
mod harden;
mod inputs;
mod install;
mod interpreter;
mod launch;
mod memory;
mod output_cursor;
mod packages;
mod probe;
mod python;
mod reap;
mod relay;
mod run;
mod scratch;
mod serve;
mod state;
mod workspace;

use std::path::Path;
use std::process::ExitCode;

const USAGE: &str = "usage: supervisor serve | relay | unpack | install FOLDER LOG_PARENT";

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = match &args[..] {
        [verb] if verb == "serve" => serve::serve(),
        [verb] if verb == "relay" => relay::relay(),
        [verb] if verb == "unpack" => workspace::unpack(),
        [verb, folder, log_parent] if verb == "install" => install::install(Path::new(folder), Path::new(log_parent)),
        _ => Err(std::io::Error::other(USAGE)),
    };

    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("supervisor: {error}");
            ExitCode::FAILURE
        }
    }
}
