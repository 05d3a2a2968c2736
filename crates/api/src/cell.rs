//! What a run that is a notebook cell shows and keeps. All of it is the code's untrusted output.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// Limit: The displays of one cell.
pub const MAX_DISPLAYS: usize = 64;
/// Limit: The names in each list of `status.variables`. More are kept, but not listed.
pub const MAX_NAMES: usize = 256;

/// One object that the cell showed. Each key but text is there only if the object has such a form, and it fits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Display {
    /// As plain text. An ellipsis ends one that was cut.
    pub text: String,
    /// As HTML, which may hold scripts. Never put it in a page unsanitised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub html: Option<String>,
    /// As Markdown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub markdown: Option<String>,
    /// As LaTeX.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latex: Option<String>,
    /// The path of its picture or page in status.files.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255))]
    pub file: Option<String>,
    /// A plotly figure, as JSON text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plotly: Option<String>,
    /// The first rows of a DataFrame, as JSON text with the keys columns, index, data and totalRows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
}

/// The names that the workspace's next cell finds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Variables {
    /// Those that were saved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NAMES), inner(length(max = 64)))]
    pub kept: Vec<String>,
    /// Those that cannot be saved, or that no longer load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NAMES))]
    pub not_kept: Vec<NotKept>,
    /// This cell's variables were not saved, as after a timeout, so the next cell finds those of the cell before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from_earlier_cell: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NotKept {
    /// The variable.
    #[schemars(length(max = 64))]
    pub name: String,
    /// Its class, such as sqlite3.Connection.
    #[serde(rename = "type")]
    #[schemars(length(max = 64))]
    pub kind: String,
    /// The error that saving or loading it gave.
    #[schemars(length(max = 128))]
    pub cause: String,
}
