//! Helpers for the percent-encoded, relative paths that the route `changes` gives.

use sandboxrun_workspace::files::changes::decode;

/// Quotes the first few paths for a message.
pub fn some_names(paths: &[String]) -> String {
    const SHOWN: usize = 20;
    let quoted = |path: &String| format!("{:?}", String::from_utf8_lossy(&decode(path)));
    let names: Vec<_> = paths.iter().take(SHOWN).map(quoted).collect();
    match paths.len().saturating_sub(SHOWN) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// Gives the folders on the way to a path, from the top down.
pub fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}
