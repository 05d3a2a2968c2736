//! PID 1 of a sandbox pod. It takes one job from the controller, runs it confined, and reports on it.

mod cell;
mod collect;
mod confine;
mod connection;
mod facts;
mod file_version;
mod harden;
mod home_seed;
mod image;
mod inputs;
mod install;
mod interpreter;
mod launch;
mod memory;
mod options;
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
mod tools;
mod volume;
mod workspace;

use std::path::Path;
use std::process::ExitCode;

use options::Options;
use scratch::Layout;

const USAGE: &str = "usage: supervisor serve [--on-volume] [--image-environment] [--working-dir=FOLDER] [FOLDER...] | \
                     relay | unpack [FOLDER...] | install FOLDER LOG_PARENT | make-folders FOLDER...";

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = match &args[..] {
        [verb, options @ ..] if verb == "serve" => configure(options).and_then(|()| serve::serve()),
        [verb] if verb == "relay" => relay::relay(),
        [verb, options @ ..] if verb == "unpack" => configure(options).and_then(|()| workspace::unpack()),
        [verb, folder, log_parent] if verb == "install" => install::install(Path::new(folder), Path::new(log_parent)),
        [verb, folders @ ..] if verb == "make-folders" => folders.iter().try_for_each(std::fs::create_dir_all),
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

fn configure(args: &[std::ffi::OsString]) -> std::io::Result<()> {
    let options = Options::parse(args)?;
    if options.image_environment {
        image::inherit();
    }
    Layout::set_pod(&options);
    Ok(())
}
