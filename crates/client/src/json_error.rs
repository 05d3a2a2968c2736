//! Errors in JSON that a person or a model wrote.

use sandboxrun_api::text::excerpt;

/// serde names the Rust type that it expected. Each pair has its words and those for the same thing in JSON.
const TYPE_NAMES: [(&str, &str); 5] = [
    ("expected u32", "expected a whole number of 0 or more"),
    ("expected i32", "expected a whole number"),
    ("expected a sequence", "expected an array"),
    ("expected a map", "expected an object"),
    ("expected struct", "expected an object:"),
];

/// Says why the field at `path` was refused, in JSON's words and not Rust's.
pub fn wrong_field(path: &str, error: &serde_json::Error) -> String {
    let mut cause = error.to_string();
    for (rust, json) in TYPE_NAMES {
        cause = cause.replace(rust, json);
    }

    let cause = excerpt(&cause, 512);
    if path == "." { cause } else { format!("the field {path:?} is wrong: {cause}") }
}
