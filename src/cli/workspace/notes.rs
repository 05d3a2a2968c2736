//! Tells the user which paths were not copied, and why.

use sandboxrun_client::workspace::{HeldBack, HoldReason, Undone, some_names};

use crate::terminal::note;

pub fn note_ignored(paths: &[String]) {
    if !paths.is_empty() {
        note(&format!("left out what git would not share: {}; --no-gitignore copies ignored files", some_names(paths)));
    }
}

pub fn note_undone(undone: &Undone) {
    for (action, paths) in undone.by_action() {
        if !paths.is_empty() {
            note(&format!("{action} {}", some_names(paths)));
        }
    }
    if let Some(sentence) = undone.note_if_empty() {
        note(sentence);
    }
}

pub fn note_held_back(held: &[HeldBack]) {
    let reasons = [
        (HoldReason::Git, "git's own files", "commits come back in a bundle"),
        (HoldReason::Tool, "what a tool would run unasked", "read it, and give --trust if you want it"),
        (HoldReason::Link, "links that lead elsewhere", "--trust brings them"),
    ];
    for (reason, what, remedy) in reasons {
        let paths: Vec<_> = held.iter().filter(|held| held.reason == reason).map(|held| held.path.clone()).collect();
        if !paths.is_empty() {
            note(&format!("held back {what}: {}; {remedy}", some_names(&paths)));
        }
    }
}

pub fn note_unrecorded(error: Option<&anyhow::Error>) {
    if let Some(error) = error {
        note(&format!("a later pull will take these changes for yours: {error:#}"));
    }
}
